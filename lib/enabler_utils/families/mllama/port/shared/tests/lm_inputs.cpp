// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "lm_inputs.hpp"

#include <gtest/gtest.h>

#include <numeric>

using namespace ov::genai;

namespace {

const LMInputRules RULES{{"states", LMInputRule::SET_ONCE}, {"mask", LMInputRule::REPEAT_LAST}};

ov::Tensor counting(const ov::Shape& shape, float first) {
    ov::Tensor tensor(ov::element::f32, shape);
    std::iota(tensor.data<float>(), tensor.data<float>() + tensor.get_size(), first);
    return tensor;
}

std::vector<float> values_of(const ov::Tensor& tensor) {
    return {tensor.data<const float>(), tensor.data<const float>() + tensor.get_size()};
}

// A prompt of three tokens, with two mask values for each.
LMInputs request(float image) {
    LMInputs::Tensors tensors{{"states", counting({1, 4}, image)}, {"mask", counting({1, 3, 2}, 0)}};
    return LMInputs::take_from(tensors, RULES);
}

}  // namespace

TEST(LMInputsTest, BeamsRepeatTheLastRowOfTheirPrompt) {
    const auto fed = request(0).next_step({0, 0});
    EXPECT_EQ(fed.at("mask").get_shape(), (ov::Shape{2, 1, 2}));
    EXPECT_EQ(values_of(fed.at("mask")), (std::vector<float>{4, 5, 4, 5}));
}

TEST(LMInputsTest, PagedAttentionGetsARowForEachScheduledToken) {
    const LMInputs inputs = request(0);
    const auto fed = LMInputs::pack({{&inputs, 1, 3}, {&inputs, 7, 8}});
    EXPECT_EQ(values_of(fed.at("mask")), (std::vector<float>{2, 3, 4, 5, 4, 5}));
    EXPECT_EQ(fed.at("states").get_shape(), (ov::Shape{1, 4}));
}

TEST(LMInputsTest, TheSchedulerBatchesOnlyRequestsWithTheSameImage) {
    EXPECT_EQ(request(0).get_batch_key(), request(0).get_batch_key());
    EXPECT_NE(request(0).get_batch_key(), request(1).get_batch_key());
}

TEST(LMInputsTest, ThePrefixCacheTellsImagesApart) {
    EXPECT_EQ(request(0).hash(0, 3), request(0).hash(0, 3));
    EXPECT_NE(request(0).hash(0, 3), request(1).hash(0, 3));
}

TEST(LMInputsTest, InputsWithoutARuleStayWithTheRequest) {
    LMInputs::Tensors tensors{{"states", counting({1, 4}, 0)},
                              {"mask", counting({1, 3, 2}, 0)},
                              {"other", counting({1}, 0)}};
    EXPECT_FALSE(LMInputs::take_from(tensors, RULES).empty());
    EXPECT_EQ(tensors.size(), 1u);
    EXPECT_EQ(tensors.count("other"), 1u);
}

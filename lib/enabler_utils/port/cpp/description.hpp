// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

// A model family as data and pure functions. VisionEncoderViews and InputsEmbedderViews run it.

#pragma once

#include <map>
#include <variant>

#include "visual_language/views/pixels.hpp"
#include "visual_language/views/settings.hpp"

namespace ov::genai::views {

/// @brief Makes an input of a vision model from an image, or from one group of frames.
using Input = std::function<ov::Tensor(const std::vector<ov::Tensor>& images, const Shown& shown)>;
using Inputs = std::map<std::string, Input>;

/// @brief A further sub-model runs on the data so far.
struct Part {
    std::string name;
    std::string takes;  // the input that gets the data
    Inputs inputs;
};

/// @brief Each new row is the listed old ones, joined feature by feature. -1 stands for the filler.
struct Rows {
    Of<std::vector<std::vector<int64_t>>> order;
    std::vector<double> filler;
};

/// @brief How an image, or a video, reaches the language model.
struct Medium {
    std::string tag;         // what the prompt replaces
    std::string native_tag;  // all that the chat template writes for one
    Of<std::string> prompt;
    Inputs inputs;  // of the first vision model
    std::vector<std::variant<Part, Rows>> then;
    Of<Grid> grid;
    Of<std::vector<int64_t>> sample;  // the frames of a video that are shown
    int64_t frames_per_call = 1;
};

using Rewrite = std::function<std::string(const std::string&)>;

inline std::string unchanged(const std::string& text) {
    return text;
}

enum class SpecialTokens { UNLESS_WRITTEN, ALWAYS, NEVER };

struct Description {
    Medium image;
    std::optional<Medium> video;
    bool one_call_per_view = false;
    std::vector<std::string> placeholders;  // the tokens that rows replace, beside those that config.json names
    SpecialTokens special_tokens = SpecialTokens::UNLESS_WRITTEN;
    std::string default_chat_template;  // for a model that ships none
    std::string own_chat_template;      // in place of the model's, where the processor writes more than that
    std::string video_chat_template;    // where the processor has one of its own for a chat with a video
    bool requires_sdpa = false;
    /// What the family changes in the template's text, before and after its tags are expanded.
    Rewrite before_expansion = unchanged;
    Rewrite after_expansion = unchanged;
    /// [axes][tokens], from the kind of each token of the conversation and the grid of each image and video.
    std::function<std::vector<std::vector<int64_t>>(const std::vector<int64_t>&, const std::vector<Grid>&)> positions;
    std::function<std::vector<int64_t>(const std::vector<int64_t>&)> token_types;
};

/// @brief The function with its last argument, the settings, given.
template <typename Settings, typename Function>
auto with(const Settings& settings, Function function) {
    return [=](const auto&... arguments) {
        return function(arguments..., settings);
    };
}

template <typename Item>
void flatten(const Item& item, size_t depth, ov::Shape& shape, std::vector<double>& values) {
    if constexpr (std::is_arithmetic_v<Item>) {
        values.push_back(static_cast<double>(item));
    } else {
        shape.resize(std::max(shape.size(), depth + 1), item.size());
        OPENVINO_ASSERT(shape[depth] == item.size(), "The lists of a vision input differ in length");
        for (const typename Item::value_type& inner : item) {
            flatten(inner, depth + 1, shape, values);
        }
    }
}

/// @brief An input from a function that gives nested lists. It is cast to the type of its port.
template <typename Function>
Input numbers(Function function) {
    return [=](const std::vector<ov::Tensor>&, const Shown& shown) {
        ov::Shape shape;
        std::vector<double> values;
        flatten(function(shown), 0, shape, values);
        ov::Tensor tensor(ov::element::f64, shape);
        std::copy(values.begin(), values.end(), tensor.data<double>());
        return tensor;
    };
}

/// @brief A mask that lets each patch attend only to those of its group.
inline Input attention(Of<std::vector<int64_t>> groups_of) {
    return [=](const std::vector<ov::Tensor>&, const Shown& shown) {
        const std::vector<int64_t> groups = groups_of(shown);
        ov::Tensor mask(ov::element::f32, {1, groups.size(), groups.size()});
        float* value = mask.data<float>();
        for (int64_t query : groups) {
            for (int64_t key : groups) {
                *value++ = query == key ? 0 : -std::numeric_limits<float>::infinity();
            }
        }
        return mask;
    };
}

}  // namespace ov::genai::views

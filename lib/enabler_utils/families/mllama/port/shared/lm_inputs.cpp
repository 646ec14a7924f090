// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "lm_inputs.hpp"

#include <algorithm>
#include <string_view>

#include "openvino/core/except.hpp"

namespace ov::genai {

namespace {

// The bytes of one element of the leading axes.
size_t stride_after(const ov::Tensor& tensor, size_t num_axes) {
    const ov::Shape& shape = tensor.get_shape();
    return ov::shape_size(shape.begin() + num_axes, shape.end()) * tensor.get_element_type().size();
}

const char* bytes_of(const ov::Tensor& tensor) {
    return static_cast<const char*>(tensor.data());
}

size_t combine(size_t seed, size_t value) {
    return seed ^ (value + 0x9e3779b9 + (seed << 6) + (seed >> 2));
}

size_t combine(size_t seed, std::string_view bytes) {
    return combine(seed, std::hash<std::string_view>{}(bytes));
}

// Writes what a token is fed. A position beyond the prompt is a generated token. Returns the end of what was written.
char* write_token(const ov::Tensor& value, LMInputRule rule, size_t prompt, size_t position, char* out) {
    const size_t prompt_length = value.get_shape()[1];
    const size_t stride = stride_after(value, 2);
    if (position >= prompt_length && rule == LMInputRule::ZERO) {
        return std::fill_n(out, stride, 0);
    }
    const size_t token = prompt * prompt_length + std::min(position, prompt_length - 1);
    return std::copy_n(bytes_of(value) + token * stride, stride, out);
}

ov::Tensor one_token_per_row(const ov::Tensor& like, size_t num_rows) {
    ov::Shape shape = like.get_shape();
    shape[0] = num_rows;
    shape[1] = 1;
    return ov::Tensor(like.get_element_type(), shape);
}

ov::Tensor gather_rows(const ov::Tensor& value, const std::vector<size_t>& rows) {
    ov::Shape shape = value.get_shape();
    shape[0] = rows.size();
    ov::Tensor gathered(value.get_element_type(), shape);
    const size_t stride = stride_after(value, 1);
    char* out = static_cast<char*>(gathered.data());
    for (size_t row : rows) {
        out = std::copy_n(bytes_of(value) + row * stride, stride, out);
    }
    return gathered;
}

}  // namespace

LMInputs::LMInputs(const Tensors& tensors, const LMInputRules& rules) {
    for (const auto& [name, rule] : rules) {
        const auto found = tensors.find(name);
        OPENVINO_ASSERT(found != tensors.end() && found->second, "The input '", name, "' has a rule but no value");
        const ov::Tensor& value = found->second;
        const size_t min_rank = rule == LMInputRule::SET_ONCE ? 1 : 2;
        OPENVINO_ASSERT(value.get_shape().size() >= min_rank && value.get_size() > 0 && value.is_continuous(),
                        "The input '",
                        name,
                        "' must be dense and not empty, with at least ",
                        min_rank,
                        " axes. Its shape is ",
                        value.get_shape());
        m_inputs.push_back({name, rule, value});
    }
}

LMInputs LMInputs::take_from(Tensors& tensors, const LMInputRules& rules) {
    LMInputs taken(tensors, rules);
    for (const auto& [name, rule, value] : taken.m_inputs) {
        tensors.erase(name);
        const ov::Shape& shape = value.get_shape();
        OPENVINO_ASSERT(shape[0] == 1, "A request has one prompt, but the input '", name, "' has the shape ", shape);
        for (size_t axis = rule == LMInputRule::SET_ONCE ? 1 : 2; axis < shape.size(); ++axis) {
            taken.m_batch_key = combine(taken.m_batch_key, shape[axis]);
        }
        if (rule == LMInputRule::SET_ONCE) {
            // Every byte counts: a sample of them could be equal for two images that differ in a detail.
            taken.m_batch_key = combine(taken.m_batch_key, {bytes_of(value), value.get_byte_size()});
        }
    }
    return taken;
}

LMInputs::Tensors LMInputs::next_step(const std::vector<int32_t>& parents) {
    std::vector<size_t> prompts;
    for (int32_t parent : parents) {
        prompts.push_back(m_prompt_of_row.empty() ? static_cast<size_t>(parent) : m_prompt_of_row.at(parent));
    }
    // The beams of one prompt swap places at most steps, which changes none of these inputs.
    if (prompts == m_prompt_of_row) {
        return {};
    }
    m_prompt_of_row = prompts;

    Tensors changed;
    for (const auto& [name, rule, value] : m_inputs) {
        const ov::Shape& shape = value.get_shape();
        if (rule == LMInputRule::SET_ONCE && shape[0] == 1) {
            continue;
        }
        for (size_t prompt : prompts) {
            OPENVINO_ASSERT(prompt < shape[0], "The input '", name, "' has no row for prompt ", prompt);
        }
        if (rule == LMInputRule::SET_ONCE) {
            changed[name] = gather_rows(value, prompts);
            continue;
        }
        changed[name] = one_token_per_row(value, prompts.size());
        char* out = static_cast<char*>(changed[name].data());
        for (size_t prompt : prompts) {
            out = write_token(value, rule, prompt, shape[1], out);
        }
    }
    return changed;
}

size_t LMInputs::hash(size_t begin, size_t end) const {
    size_t result = m_batch_key;
    for (const auto& [name, rule, value] : m_inputs) {
        if (rule != LMInputRule::SET_ONCE) {
            std::string fed((end - begin) * stride_after(value, 2), '\0');
            char* out = fed.data();
            for (size_t position = begin; position < end; ++position) {
                out = write_token(value, rule, 0, position, out);
            }
            result = combine(result, fed);
        }
    }
    return result;
}

LMInputs::Tensors LMInputs::pack(const std::vector<Span>& spans) {
    OPENVINO_ASSERT(!spans.empty(), "An inference needs at least one sequence");
    const LMInputs& first = *spans.front().inputs;
    size_t num_tokens = 0;
    for (const Span& span : spans) {
        OPENVINO_ASSERT(span.inputs->m_batch_key == first.m_batch_key,
                        "Internal error: requests with different SET_ONCE inputs were scheduled together");
        num_tokens += span.end - span.begin;
    }

    Tensors packed;
    for (size_t index = 0; index < first.m_inputs.size(); ++index) {
        const auto& [name, rule, value] = first.m_inputs[index];
        if (rule == LMInputRule::SET_ONCE) {
            packed[name] = value;
            continue;
        }
        packed[name] = one_token_per_row(value, num_tokens);
        char* out = static_cast<char*>(packed[name].data());
        for (const Span& span : spans) {
            for (size_t position = span.begin; position < span.end; ++position) {
                out = write_token(span.inputs->m_inputs.at(index).value, rule, 0, position, out);
            }
        }
    }
    return packed;
}

}  // namespace ov::genai

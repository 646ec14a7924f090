// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "openvino/runtime/tensor.hpp"

namespace ov::genai {

/// @brief What an extra input of the language model becomes once the prompt has been fed.
enum class LMInputRule {
    /// [prompts, ...]. Belongs to a prompt and not to its tokens, as cross-attention keys and values do. It can take
    /// hundreds of megabytes, so a single row is never repeated: the model must broadcast it over its batch axis.
    SET_ONCE,
    /// [prompts, tokens, ...]. A generated token gets what the last token of the prompt had.
    REPEAT_LAST,
    /// [prompts, tokens, ...]. A generated token gets zeros.
    ZERO,
};

using LMInputRules = std::map<std::string, LMInputRule>;

/// @brief The extra inputs that have a rule, and their values at later steps on either attention backend.
/// The tensors are shared and not copied, so whoever made them must not write to them again.
class LMInputs {
public:
    using Tensors = std::unordered_map<std::string, ov::Tensor>;

    /// @brief The tokens [begin, end) of one sequence, counted from the start of its prompt.
    struct Span {
        const LMInputs* inputs;
        size_t begin;
        size_t end;
    };

    LMInputs() = default;

    /// @brief For the stateful decode loop. Every rule must have its tensor.
    LMInputs(const Tensors& tensors, const LMInputRules& rules);

    /// @brief For one request of continuous batching. Removes the inputs that have a rule from tensors.
    static LMInputs take_from(Tensors& tensors, const LMInputRules& rules);

    bool empty() const {
        return m_inputs.empty();
    }

    /// @brief Advances the stateful loop by one token.
    /// @param parents Row i continues row parents[i] of the last step, as beams fork and finished rows leave.
    /// @return The inputs that must be set anew. The others keep the value that they have.
    Tensors next_step(const std::vector<int32_t>& parents);

    /// @brief Requests can share an inference only if this is equal, since it has one value of each SET_ONCE input.
    size_t get_batch_key() const {
        return m_batch_key;
    }

    /// @brief A hash of all that the tokens [begin, end) are fed here, for the prefix cache.
    size_t hash(size_t begin, size_t end) const;

    /// @brief The inputs of one paged attention inference, where each token is a row: [tokens, 1, ...].
    static Tensors pack(const std::vector<Span>& spans);

private:
    struct Input {
        std::string name;
        LMInputRule rule;
        ov::Tensor value;
    };

    std::vector<Input> m_inputs;
    size_t m_batch_key = 0;
    // The prompt that each row continues. Empty before the first step.
    std::vector<size_t> m_prompt_of_row;
};

}  // namespace ov::genai

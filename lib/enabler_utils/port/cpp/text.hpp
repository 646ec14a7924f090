// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <unordered_map>

#include "openvino/genai/tokenizer.hpp"
#include "visual_language/views/description.hpp"

namespace ov::genai::views {

/// @brief Wraps the chat template so that it gets each message as text, image and video parts, as in transformers.
/// Throws if the template then gives no place to an image.
void adapt_chat_template(Tokenizer& tokenizer, const Description& model);

/// @brief Gives each added token its id. The converted tokenizer drops or splits some, and encodes the rest.
class ExactTokenizer {
public:
    ExactTokenizer(const Tokenizer& tokenizer, const std::filesystem::path& config_dir);

    std::vector<int64_t> encode(const std::string& text, bool add_special);
    std::optional<int64_t> id_of(const std::string& token) const;

private:
    struct AddedToken {
        int64_t id = 0;
        bool lstrip = false;
        bool rstrip = false;
        std::optional<bool> is_lost;
    };

    std::vector<int64_t> converted(const std::string& text, bool add_special = false);
    /// @brief By their places in the text.
    std::map<size_t, std::string> lost_tokens_in(const std::string& text);

    Tokenizer m_tokenizer;
    std::unordered_map<std::string, AddedToken> m_added;
};

}  // namespace ov::genai::views

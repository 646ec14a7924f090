// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "openvino/core/except.hpp"

namespace ov::genai::views {

/// @brief An empty object for a file that the model lacks.
nlohmann::json read_json(const std::filesystem::path& path);

/// @brief A model's settings, found as transformers finds them.
///
/// A key is a dotted path in the image processor's settings, or after "config.", "processor.", "tokenizer." or "video."
/// in that file.
class ModelSettings {
public:
    explicit ModelSettings(const std::filesystem::path& config_dir);

    /// @brief The value of the first key that the files have, or null.
    nlohmann::json find(const std::vector<std::string>& keys, nlohmann::json fallback = nullptr) const;

    /// @brief Throws unless the setting has the one value that the family's code is written for.
    void require(const std::string& key, const nlohmann::json& value, const nlohmann::json& fallback = nullptr) const;

    template <typename T>
    void read(T& field, const std::vector<std::string>& keys, const nlohmann::json& fallback = nullptr) const {
        const nlohmann::json found = find(keys, fallback);
        OPENVINO_ASSERT(assign(field, found), "The model's setting ", keys.back(), " cannot be ", found.dump());
    }

private:
    static bool assign(bool& field, const nlohmann::json& value);
    static bool assign(int64_t& field, const nlohmann::json& value);
    static bool assign(double& field, const nlohmann::json& value);
    static bool assign(std::string& field, const nlohmann::json& value);

    template <typename T>
    static bool assign(std::optional<T>& field, const nlohmann::json& value) {
        return value.is_null() || assign(field.emplace(), value);
    }

    template <typename A, typename B>
    static bool assign(std::pair<A, B>& field, const nlohmann::json& value) {
        return value.is_array() && value.size() == 2 && assign(field.first, value[0]) && assign(field.second, value[1]);
    }

    template <typename T>
    static bool assign(std::vector<T>& field, const nlohmann::json& value) {
        if (std::is_same_v<T, double> && value.is_number()) {  // one number for all three colours
            return assign(field, nlohmann::json::array({value, value, value}));
        }
        for (const nlohmann::json& given : value) {
            T item{};
            if (!assign(item, given)) {
                return false;
            }
            field.push_back(item);
        }
        return value.is_array();
    }

    std::map<std::string, nlohmann::json> m_files;
};

}  // namespace ov::genai::views

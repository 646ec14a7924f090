// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/views/settings.hpp"

#include <cmath>
#include <fstream>
#include <sstream>

namespace ov::genai::views {

namespace {

using Json = nlohmann::json;

bool is_set(const Json& value) {
    return !value.empty() && value != false && value != 0 && value != "";
}

Json at_path(const Json& file, const std::string& path) {
    const Json* value = &file;
    std::istringstream names(path);
    for (std::string name; std::getline(names, name, '.');) {
        if (!value->contains(name)) {
            return nullptr;
        }
        value = &value->at(name);
    }
    return *value;
}

}  // namespace

Json read_json(const std::filesystem::path& path) {
    std::ifstream stream(path);
    if (!stream.is_open()) {
        return Json::object();
    }
    Json parsed = Json::parse(stream, nullptr, false);
    OPENVINO_ASSERT(parsed.is_object(), path, " does not hold a JSON object");
    return parsed;
}

ModelSettings::ModelSettings(const std::filesystem::path& config_dir) {
    m_files["config"] = read_json(config_dir / "config.json");
    m_files["tokenizer"] = read_json(config_dir / "tokenizer_config.json");
    const Json& combined = m_files["processor"] = read_json(config_dir / "processor_config.json");
    const auto nested_or = [&](const char* key, const char* file) {
        const Json nested = at_path(combined, key);
        return is_set(nested) ? nested : read_json(config_dir / file);
    };
    m_files[""] = nested_or("image_processor", "preprocessor_config.json");
    const Json video = nested_or("video_processor", "video_preprocessor_config.json");
    m_files["video"] = is_set(video) ? video : m_files[""];
}

Json ModelSettings::find(const std::vector<std::string>& keys, Json fallback) const {
    for (const std::string& key : keys) {
        const size_t dot = key.find('.');
        const std::string file =
            dot != std::string::npos && m_files.count(key.substr(0, dot)) ? key.substr(0, dot) : "";
        const std::string path = file.empty() ? key : key.substr(dot + 1);
        if (Json value = at_path(m_files.at(file), path); !value.is_null()) {
            return value;
        }
        // A processor's `size` replaces the whole default, and not only the sides that it names.
        const Json outer = at_path(m_files.at(file), path.substr(0, path.find('.')));
        if ((file.empty() || file == "video") && !outer.is_null()) {
            OPENVINO_ASSERT(outer.is_object(), "The processor has ", outer.dump(), " where ", path, " is expected");
            fallback = nullptr;
        }
    }
    return fallback;
}

void ModelSettings::require(const std::string& key, const Json& value, const Json& fallback) const {
    const Json found = find({key}, fallback);
    OPENVINO_ASSERT(found == value || !(is_set(found) || is_set(value)),
                    "The model's setting ",
                    key,
                    " is ",
                    found.dump(),
                    ", and only ",
                    value.dump(),
                    " is supported");
}

bool ModelSettings::assign(bool& field, const Json& value) {
    field = is_set(value);
    return value.is_boolean() || value.is_number();
}

bool ModelSettings::assign(int64_t& field, const Json& value) {
    const bool is_whole = value.is_number() && std::floor(value.get<double>()) == value.get<double>();
    field = is_whole ? value.get<int64_t>() : 0;
    return is_whole;
}

bool ModelSettings::assign(double& field, const Json& value) {
    field = value.is_number() ? value.get<double>() : 0;
    return value.is_number();
}

bool ModelSettings::assign(std::string& field, const Json& value) {
    const Json text = value.contains("content") ? value.at("content") : value;  // a token can be an object
    field = text.is_string() ? text.get<std::string>() : "";
    return text.is_string();
}

}  // namespace ov::genai::views

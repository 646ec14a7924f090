// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

// The tiles, masks and prompt rules of Llama 3.2 Vision. They need only the standard library.
namespace ov::genai::mllama {

inline const std::string IMAGE_TOKEN = "<|image|>";

/// @brief A setting that the model omits has the transformers default.
struct ImageConfig {
    size_t tile_size = 224;
    size_t max_image_tiles = 4;
    /// @brief Pillow's number for the filter.
    int resample = 2;
    bool do_rescale = true;
    double rescale_factor = 1.0 / 255.0;
    bool do_normalize = true;
    std::array<float, 3> image_mean{0.5f, 0.5f, 0.5f};
    std::array<float, 3> image_std{0.5f, 0.5f, 0.5f};
};

struct Tiling {
    size_t rows = 0;
    size_t columns = 0;
    /// @brief Counts the possible grids from 1, by rows and then columns. 0 stands for no image.
    int64_t aspect_ratio_id = 0;
    /// @brief The size of the resized image. The rest of the grid is black.
    size_t height = 0;
    size_t width = 0;
};

/// @brief Takes the grid that enlarges least, or else shrinks least, and of equals the one with the fewest tiles.
/// The order of the floating-point operations is that of transformers: another one can truncate to another size.
inline Tiling choose_tiling(size_t height, size_t width, const ImageConfig& config) {
    const size_t side = config.tile_size;
    const auto ratio = [](size_t to, size_t from) {
        return static_cast<double>(to) / static_cast<double>(from);
    };

    Tiling best;
    std::tuple<bool, double, size_t> lowest_cost;
    int64_t id = 0;
    for (size_t rows = 1; rows <= config.max_image_tiles; ++rows) {
        for (size_t columns = 1; rows * columns <= config.max_image_tiles; ++columns) {
            const double scale = std::min(ratio(rows * side, height), ratio(columns * side, width));
            const auto cost = std::make_tuple(scale < 1, scale < 1 ? -scale : scale, rows * columns);
            if (++id == 1 || cost < lowest_cost) {
                lowest_cost = cost;
                best = {rows, columns, id};
            }
        }
    }

    // Only an image that is smaller than one tile is enlarged.
    best.height = std::clamp(height, side, best.rows * side);
    best.width = std::clamp(width, side, best.columns * side);
    const double by_height = ratio(best.height, height);
    const double by_width = ratio(best.width, width);
    if (by_width < by_height) {
        best.height = std::clamp<size_t>(static_cast<size_t>(height * by_width), 1, best.height);
    } else {
        best.width = std::clamp<size_t>(static_cast<size_t>(width * by_height), 1, best.width);
    }
    return best;
}

/// @param resized RGB, [tiling.height, tiling.width, 3].
/// @param out [max_image_tiles, 3, tile_size, tile_size]. Padding within the grid is normalized black, and a slot
/// without a tile is zero.
inline void write_tiles(const uint8_t* resized, const Tiling& tiling, const ImageConfig& config, float* out) {
    std::array<std::array<float, 256>, 3> levels;
    for (size_t channel = 0; channel < 3; ++channel) {
        for (size_t level = 0; level < 256; ++level) {
            const auto value = static_cast<float>(config.do_rescale ? level * config.rescale_factor : level);
            levels[channel][level] =
                config.do_normalize ? (value - config.image_mean[channel]) / config.image_std[channel] : value;
        }
    }

    const size_t side = config.tile_size;
    const size_t num_tiles = tiling.rows * tiling.columns;
    for (size_t tile = 0; tile < num_tiles; ++tile) {
        const size_t top = tile / tiling.columns * side;
        const size_t left = tile % tiling.columns * side;
        for (size_t channel = 0; channel < 3; ++channel) {
            for (size_t y = top; y < top + side; ++y) {
                for (size_t x = left; x < left + side; ++x) {
                    const bool is_inside = y < tiling.height && x < tiling.width;
                    *out++ = levels[channel][is_inside ? resized[(y * tiling.width + x) * 3 + channel] : 0];
                }
            }
        }
    }
    std::fill_n(out, (config.max_image_tiles - num_tiles) * 3 * side * side, 0.0f);
}

/// @brief A token sees the latest run of adjacent images, as far as that run has come.
/// @param ids The whole conversation, with one image token for each entry of num_tiles.
/// @param num_cached How many leading tokens get no row, since the language model still holds them.
/// @return [ids.size() - num_cached, num_tiles.size(), max_image_tiles]
inline std::vector<int64_t> make_cross_attention_mask(const std::vector<int64_t>& ids,
                                                      size_t num_cached,
                                                      int64_t image_token_id,
                                                      const std::vector<size_t>& num_tiles,
                                                      size_t max_image_tiles) {
    std::vector<int64_t> mask;
    std::vector<int64_t> row(num_tiles.size() * max_image_tiles, 0);
    for (size_t position = 0, image = 0; position < ids.size(); ++position) {
        if (ids[position] == image_token_id) {
            if (position > 0 && ids[position - 1] != image_token_id) {
                std::fill(row.begin(), row.end(), 0);
            }
            std::fill_n(row.begin() + image * max_image_tiles, num_tiles.at(image), 1);
            ++image;
        }
        if (position >= num_cached) {
            mask.insert(mask.end(), row.begin(), row.end());
        }
    }
    return mask;
}

/// @brief A prompt that has no BOS gets one after its leading images, which is how the base models were trained.
inline std::string with_bos(std::string prompt, const std::string& bos) {
    if (prompt.find(bos) == std::string::npos) {
        size_t position = 0;
        while (prompt.compare(position, IMAGE_TOKEN.size(), IMAGE_TOKEN) == 0) {
            position += IMAGE_TOKEN.size();
        }
        prompt.insert(position, bos);
    }
    return prompt;
}

/// @brief The model's template writes a system header only if no message has a part of the type "image". Here a
/// message is one string, so a prelude cuts it into parts again at its image tokens.
inline std::string with_image_parts(const std::string& chat_template) {
    const std::string prelude =
        "{%- set image_token = '" + IMAGE_TOKEN +
        "' -%}"
        "{%- set cut = namespace(messages=[], parts=[]) -%}"
        "{%- for item in messages -%}"
        "{%- if item['content'] is string and item['content'].split(image_token) | length > 1 -%}"
        "{%- set cut.parts = [] -%}"
        "{%- for text in item['content'].split(image_token) -%}"
        "{%- if not loop.first -%}{%- set cut.parts = cut.parts + [{'type': 'image'}] -%}{%- endif -%}"
        "{%- if text -%}{%- set cut.parts = cut.parts + [{'type': 'text', 'text': text}] -%}{%- endif -%}"
        "{%- endfor -%}"
        "{%- set cut.messages = cut.messages + [{'role': item['role'], 'content': cut.parts}] -%}"
        "{%- else -%}"
        "{%- set cut.messages = cut.messages + [item] -%}"
        "{%- endif -%}"
        "{%- endfor -%}"
        "{%- set messages = cut.messages %}";
    const bool knows_image_parts =
        chat_template.find("'image'") != std::string::npos || chat_template.find("\"image\"") != std::string::npos;
    const bool has_prelude = chat_template.rfind(prelude, 0) == 0;  // pipelines can share a tokenizer
    // The engine drops the line break after a block, so the template's own first character is kept.
    return knows_image_parts && !has_prelude ? prelude + "\n" + chat_template : chat_template;
}

}  // namespace ov::genai::mllama

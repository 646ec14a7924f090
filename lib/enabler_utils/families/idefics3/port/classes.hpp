// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <array>
#include <filesystem>

#include "visual_language/inputs_embedder.hpp"
#include "visual_language/vision_encoder.hpp"
#include "visual_language/vlm_config.hpp"

namespace ov::genai {

/// @brief Image settings of Idefics3 and SmolVLM. A setting that the model omits has the transformers default.
struct Idefics3ImageConfig {
    explicit Idefics3ImageConfig(const std::filesystem::path& config_dir);

    bool do_resize = true;
    /// @brief The longer side after the first resize, unless the model sets a fixed size.
    size_t longest_edge = 1456;
    ImageSize fixed_size;
    /// @brief Pillow's number for the filter.
    int resample = 1;

    bool do_image_splitting = true;
    size_t tile_size = 364;

    bool do_rescale = true;
    double rescale_factor = 1.0 / 255.0;
    bool do_normalize = true;
    std::array<float, 3> image_mean{0.5f, 0.5f, 0.5f};
    std::array<float, 3> image_std{0.5f, 0.5f, 0.5f};

    size_t patch_size = 32;
    /// @brief The side, in pixels, that the vision model's table of positions was made for.
    size_t vision_image_size = 224;
};

class VisionEncoderIdefics3 : public VisionEncoder {
public:
    VisionEncoderIdefics3(const std::filesystem::path& model_dir,
                          const std::string& device,
                          const ov::AnyMap properties);

    VisionEncoderIdefics3(const ModelsMap& models_map,
                          const std::filesystem::path& config_dir_path,
                          const std::string& device,
                          const ov::AnyMap properties);

    /// @return resized_source is [tiles, tokens per tile, hidden size], with the overview of the whole image last.
    /// patches_grid is the rows and columns of tiles, or {0, 0} if there is only the overview.
    EncodedImage encode(const ov::Tensor& image, const ov::AnyMap& config_map) override;

private:
    Idefics3ImageConfig m_image_config;
};

class InputsEmbedderIdefics3 : public InputsEmbedder::IInputsEmbedder {
public:
    InputsEmbedderIdefics3(const VLMConfig& vlm_config,
                           const std::filesystem::path& model_dir,
                           const Tokenizer& tokenizer,
                           const std::string& device,
                           const ov::AnyMap device_config);

    InputsEmbedderIdefics3(const VLMConfig& vlm_config,
                           const ModelsMap& models_map,
                           const Tokenizer& tokenizer,
                           const std::filesystem::path& config_dir_path,
                           const std::string& device,
                           const ov::AnyMap device_config);

    ov::Tensor get_inputs_embeds(const std::string& prompt,
                                 const std::vector<EncodedImage>& images,
                                 VLMPerfMetrics& metrics,
                                 bool recalculate_merged_embeddings = true,
                                 const std::vector<size_t>& images_sequence = {}) override;

    NormalizedPrompt normalize_prompt(const std::string& prompt,
                                      size_t base_id,
                                      const std::vector<EncodedImage>& images) const override;

private:
    void adapt_tokenizer();

    int64_t m_image_token_id;
};

}  // namespace ov::genai

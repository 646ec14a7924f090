// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <filesystem>

#include "visual_language/inputs_embedder.hpp"
#include "visual_language/mllama/processing.hpp"
#include "visual_language/vision_encoder.hpp"
#include "visual_language/vlm_config.hpp"

namespace ov::genai {

/// @brief The settings of Llama 3.2 Vision. One that the model omits has the transformers default.
struct MllamaConfig {
    explicit MllamaConfig(const std::filesystem::path& config_dir);

    mllama::ImageConfig image;
    int64_t image_token_id = 128256;
    /// @brief The key and the value of each cross-attention layer: outputs of the vision model, and inputs of the
    /// language model. Each is [1, num_key_value_heads, images * max_image_tiles * patches, head_size].
    std::vector<std::string> state_names;
    size_t num_key_value_heads = 8;
    size_t head_size = 0;
};

class VisionEncoderMllama : public VisionEncoder {
public:
    VisionEncoderMllama(const std::filesystem::path& model_dir, const std::string& device, const ov::AnyMap properties);

    VisionEncoderMllama(const ModelsMap& models_map,
                        const std::filesystem::path& config_dir_path,
                        const std::string& device,
                        const ov::AnyMap properties);

    /// @return cross_attention_states, and the rows and columns of tiles in patches_grid. There are no embeddings.
    EncodedImage encode(const ov::Tensor& image, const ov::AnyMap& config_map) override;

private:
    void check_outputs();

    MllamaConfig m_config;
};

/// @brief An image is a single token of the text. Its content reaches the language model through cross-attention.
class InputsEmbedderMllama : public InputsEmbedder::IInputsEmbedder {
public:
    InputsEmbedderMllama(const VLMConfig& vlm_config,
                         const std::filesystem::path& model_dir,
                         const Tokenizer& tokenizer,
                         const std::string& device,
                         const ov::AnyMap device_config);

    InputsEmbedderMllama(const VLMConfig& vlm_config,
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

    const std::unordered_map<std::string, ov::Tensor>& get_lm_extra_inputs() const override;

    LMInputRules get_lm_extra_input_rules() const override;

    bool needs_earlier_images() const override;

    void start_chat(const std::string& system_message) override;

    void finish_chat() override;

protected:
    ov::Tensor apply_chat_template_tokenize(const std::string& prompt, VLMPerfMetrics& metrics) override;

private:
    void adapt_chat_template();

    /// @brief All images of the prompt: in a chat, the kept ones of earlier turns, and then the given ones.
    std::vector<EncodedImage> collect_images(const std::string& prompt,
                                             const std::vector<EncodedImage>& images,
                                             const std::vector<size_t>& images_sequence) const;

    void set_images(std::vector<EncodedImage> images);

    ov::Tensor make_mask(const std::vector<int64_t>& ids, size_t num_new_tokens) const;

    MllamaConfig m_config;
    /// @brief The images of the last prompt, whose states are in m_lm_extra_inputs.
    std::vector<EncodedImage> m_images;
    size_t m_last_prompt_length = 0;
    std::unordered_map<std::string, ov::Tensor> m_lm_extra_inputs;
};

}  // namespace ov::genai

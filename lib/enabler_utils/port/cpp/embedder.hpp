// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "visual_language/inputs_embedder.hpp"
#include "visual_language/views/encoder.hpp"
#include "visual_language/views/text.hpp"

namespace ov::genai {

/// @brief Builds the language model's inputs as a family's description says. As in transformers, the chat template
/// comes first, and the tags that it writes are then expanded.
class InputsEmbedderViews : public InputsEmbedder::IInputsEmbedder {
public:
    using Positions = std::pair<ov::Tensor, std::optional<int64_t>>;
    using VisionCounts = std::vector<std::pair<size_t, size_t>>;

    InputsEmbedderViews(const VLMConfig& vlm_config,
                        const std::filesystem::path& model_dir,
                        const Tokenizer& tokenizer,
                        const std::string& device,
                        const ov::AnyMap& device_config);

    InputsEmbedderViews(const VLMConfig& vlm_config,
                        const ModelsMap& models_map,
                        const Tokenizer& tokenizer,
                        const std::filesystem::path& config_dir,
                        const std::string& device,
                        const ov::AnyMap& device_config);

    std::vector<EncodedVideo> encode_videos(const std::vector<ov::Tensor>& videos,
                                            const std::vector<VideoMetadata>& videos_metadata) override;

    NormalizedPrompt normalize_prompt(const std::string& prompt,
                                      size_t base_id,
                                      const std::vector<EncodedImage>& images) const override;

    NormalizedPrompt normalize_prompt(const std::string& prompt,
                                      size_t base_image_id,
                                      size_t base_video_id,
                                      const std::vector<EncodedImage>& images,
                                      const std::vector<EncodedVideo>& videos) const override;

    ov::Tensor get_inputs_embeds(const std::string& prompt,
                                 const std::vector<EncodedImage>& images,
                                 VLMPerfMetrics& metrics,
                                 bool recalculate_merged_embeddings,
                                 const std::vector<size_t>& images_sequence) override;

    ov::Tensor get_inputs_embeds(const std::string& prompt,
                                 const std::vector<EncodedImage>& images,
                                 const std::vector<EncodedVideo>& videos,
                                 VLMPerfMetrics& metrics,
                                 bool recalculate_merged_embeddings,
                                 const std::vector<size_t>& images_sequence,
                                 const std::vector<size_t>& videos_sequence,
                                 const VisionCounts& history_vision_count) override;

    // if has_token_type_ids
    bool has_token_type_ids() const override;

    std::pair<ov::Tensor, ov::Tensor> get_inputs_embeds_with_token_type_ids(
        const std::string& prompt,
        const std::vector<EncodedImage>& images,
        VLMPerfMetrics& metrics,
        bool recalculate_merged_embeddings,
        const std::vector<size_t>& images_sequence) override;

    std::pair<ov::Tensor, ov::Tensor> get_inputs_embeds_with_token_type_ids(
        const std::string& prompt,
        const std::vector<EncodedImage>& images,
        const std::vector<EncodedVideo>& videos,
        VLMPerfMetrics& metrics,
        bool recalculate_merged_embeddings,
        const std::vector<size_t>& images_sequence,
        const std::vector<size_t>& videos_sequence,
        const VisionCounts& history_vision_count) override;
    // else
    const std::unordered_map<std::string, ov::Tensor>& get_lm_extra_inputs() const override;
    // endif

    Positions get_position_ids(size_t inputs_embeds_size, size_t history_size) override;

    Positions get_generation_phase_position_ids(size_t inputs_embeds_size,
                                                size_t history_size,
                                                int64_t rope_delta) override;

    void finish_chat() override;

protected:
    /// @brief An image or a video of the conversation.
    struct Seen {
        const views::Medium* medium;
        views::Shown shown;
        ov::Tensor rows;
    };

    virtual std::string apply_chat_template(const std::string& prompt, VLMPerfMetrics& metrics);
    virtual std::vector<int64_t> tokenize(const std::string& text);
    /// @brief Writes the rows of m_seen over those of their placeholders. The first `cached` kinds have no embedding.
    virtual void merge(ov::Tensor& inputs_embeds, const std::vector<int64_t>& kinds, size_t cached) const;

    std::shared_ptr<VisionEncoderViews> m_encoder;
    const views::Description& m_model;
    views::ExactTokenizer m_exact_tokenizer;
    std::vector<Seen> m_seen;  // in the order of the conversation
    std::unordered_map<std::string, ov::Tensor> m_extra_inputs;

private:
    void prepare(const std::filesystem::path& config_dir);
    std::vector<Seen> with_earlier(std::vector<Seen> given, const views::Medium& medium, const std::string& text) const;
    std::string expand(const std::string& text, std::vector<Seen> images, std::vector<Seen> videos);
    void number_tokens(const std::vector<int64_t>& kinds, size_t cached);

    std::map<int64_t, int64_t> m_kind_of_id;  // for each placeholder
    size_t m_position_axes = 1;
};

}  // namespace ov::genai

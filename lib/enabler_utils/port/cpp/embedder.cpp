// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/views/embedder.hpp"

namespace ov::genai {

namespace {

/// @return [1, tokens] for one axis, and else [axes, 1, tokens], without the first `skipped` tokens.
ov::Tensor tensor_of(const std::vector<std::vector<int64_t>>& axes, size_t skipped = 0) {
    const size_t length = axes.at(0).size() - skipped;
    ov::Tensor tensor(ov::element::i64, axes.size() == 1 ? ov::Shape{1, length} : ov::Shape{axes.size(), 1, length});
    int64_t* target = tensor.data<int64_t>();
    for (const std::vector<int64_t>& axis : axes) {
        OPENVINO_ASSERT(axis.size() == axes[0].size(), "The axes of the positions differ in length");
        target = std::copy(axis.begin() + skipped, axis.end(), target);
    }
    return tensor;
}

size_t count_of(const std::string& tag, const std::string& text) {
    return (text.size() - python::replace(text, tag, "").size()) / tag.size();
}

}  // namespace

InputsEmbedderViews::InputsEmbedderViews(const VLMConfig& vlm_config,
                                         const std::filesystem::path& model_dir,
                                         const Tokenizer& tokenizer,
                                         const std::string& device,
                                         const ov::AnyMap& device_config)
    : IInputsEmbedder(vlm_config, model_dir, tokenizer, device, device_config),
      m_encoder(std::static_pointer_cast<VisionEncoderViews>(m_vision_encoder)),
      m_model(m_encoder->get_description()),
      m_exact_tokenizer(tokenizer, model_dir) {
    prepare(model_dir);
}

InputsEmbedderViews::InputsEmbedderViews(const VLMConfig& vlm_config,
                                         const ModelsMap& models_map,
                                         const Tokenizer& tokenizer,
                                         const std::filesystem::path& config_dir,
                                         const std::string& device,
                                         const ov::AnyMap& device_config)
    : IInputsEmbedder(vlm_config, models_map, tokenizer, config_dir, device, device_config),
      m_encoder(std::static_pointer_cast<VisionEncoderViews>(m_vision_encoder)),
      m_model(m_encoder->get_description()),
      m_exact_tokenizer(tokenizer, config_dir) {
    prepare(config_dir);
}

void InputsEmbedderViews::prepare(const std::filesystem::path& config_dir) {
    views::adapt_chat_template(m_tokenizer, m_model);
    const views::ModelSettings files(config_dir);
    for (const auto& [name, kind] : {std::pair{"image", views::IMAGE}, std::pair{"video", views::VIDEO}}) {
        const std::string key = std::string(name) + "_token_";
        const auto id = files.find({"config." + key + "id",
                                    "config." + key + "index",
                                    "config.thinker_config." + key + "id",
                                    "config.thinker_config." + key + "index"});
        if (id.is_number_integer() && (kind == views::IMAGE || m_model.video)) {
            m_kind_of_id.emplace(id, kind);
        }
    }
    for (const std::string& token : m_model.placeholders) {
        const std::optional<int64_t> id = m_exact_tokenizer.id_of(token);
        OPENVINO_ASSERT(id, "The model's tokenizer lacks the token ", token, ", which stands for images");
        m_kind_of_id.emplace(*id, views::IMAGE);
    }
    if (!m_model.requires_sdpa) {  // paged attention has no chunks
        files.require("config.text_config.attention_chunk_size", nullptr);
    }
    m_position_axes = m_model.positions ? m_model.positions({views::TEXT}, {}).size() : 1;
}

std::vector<EncodedVideo> InputsEmbedderViews::encode_videos(const std::vector<ov::Tensor>& videos,
                                                             const std::vector<VideoMetadata>& videos_metadata) {
    OPENVINO_ASSERT(videos_metadata.empty() || videos_metadata.size() == videos.size(),
                    "Provide metadata for all videos or for none");
    std::vector<EncodedVideo> encoded;
    for (size_t index = 0; index < videos.size(); ++index) {
        encoded.push_back(
            m_encoder->encode_video(videos[index], videos_metadata.empty() ? VideoMetadata{} : videos_metadata[index]));
    }
    return encoded;
}

NormalizedPrompt InputsEmbedderViews::normalize_prompt(const std::string& prompt,
                                                       size_t base_id,
                                                       const std::vector<EncodedImage>& images) const {
    return normalize_prompt(prompt, base_id, 0, images, {});
}

NormalizedPrompt InputsEmbedderViews::normalize_prompt(const std::string& prompt,
                                                       size_t base_image_id,
                                                       size_t base_video_id,
                                                       const std::vector<EncodedImage>& images,
                                                       const std::vector<EncodedVideo>& videos) const {
    NormalizedPrompt result;
    const std::string& image_tag = m_model.image.native_tag;
    std::tie(result.unified_prompt, result.images_sequence) =
        normalize(prompt, image_tag, image_tag, base_image_id, images.size());
    if (m_model.video) {
        const std::string& tag = m_model.video->native_tag;
        std::tie(result.unified_prompt, result.videos_sequence) =
            normalize(result.unified_prompt, tag, tag, base_video_id, videos.size(), VisionType::VIDEO);
    }
    return result;
}

std::string InputsEmbedderViews::apply_chat_template(const std::string& prompt, VLMPerfMetrics& metrics) {
    if (!m_apply_chat_template || m_is_chat_conversation) {
        return prompt;
    }
    const auto start = std::chrono::steady_clock::now();
    std::string text = m_tokenizer.apply_chat_template(ChatHistory({{{"role", "user"}, {"content", prompt}}}), true);
    PerfMetrics::emplace_duration(metrics.raw_metrics.chat_template_durations, start);
    return text;
}

// In a chat the stateful pipeline passes the whole text, but only the images and videos of its last message.
std::vector<InputsEmbedderViews::Seen> InputsEmbedderViews::with_earlier(std::vector<Seen> given,
                                                                         const views::Medium& medium,
                                                                         const std::string& text) const {
    const size_t count = count_of(medium.tag, text);
    std::vector<Seen> all;
    for (const Seen& seen : m_seen) {
        if (m_is_chat_conversation && seen.medium == &medium && all.size() + given.size() < count) {
            all.push_back(seen);
        }
    }
    python::extend(all, std::move(given));
    OPENVINO_ASSERT(all.size() == count, "The prompt has ", count, " of ", medium.tag, ", and needs ", all.size());
    for (size_t number = 0; number < count; ++number) {
        all[number].shown.number = number;
    }
    return python::reversed(all);
}

// The lists are used up from their ends.
std::string InputsEmbedderViews::expand(const std::string& text, std::vector<Seen> images, std::vector<Seen> videos) {
    m_seen.clear();
    std::string expanded;
    size_t start = 0;
    const auto place_of = [&](const std::vector<Seen>& left) {
        return left.empty() ? std::string::npos : text.find(left.back().medium->tag, start);
    };
    while (!images.empty() || !videos.empty()) {
        std::vector<Seen>& next = place_of(images) < place_of(videos) ? images : videos;
        const size_t place = place_of(next);
        OPENVINO_ASSERT(place != std::string::npos, "The tags of images and videos overlap");
        const Seen& seen = m_seen.emplace_back(next.back());
        expanded += text.substr(start, place - start) + seen.medium->prompt(seen.shown);
        start = place + seen.medium->tag.size();
        next.pop_back();
    }
    return expanded + text.substr(start);
}

std::vector<int64_t> InputsEmbedderViews::tokenize(const std::string& text) {
    // As in transformers, the tokenizer adds its BOS only to a text that does not start with one.
    const std::string bos = m_tokenizer.get_bos_token();
    const bool adds = m_model.special_tokens == views::SpecialTokens::UNLESS_WRITTEN
                          ? bos.empty() || !python::startswith(text, bos)
                          : m_model.special_tokens == views::SpecialTokens::ALWAYS;
    return m_exact_tokenizer.encode(text, m_add_special_tokens_is_set ? m_add_special_tokens : adds);
}

void InputsEmbedderViews::merge(ov::Tensor& inputs_embeds, const std::vector<int64_t>& kinds, size_t cached) const {
    size_t num_rows = 0;
    for (const Seen& seen : m_seen) {
        num_rows += seen.shown.tokens;
    }
    const size_t num_placeholders = kinds.size() - python::count(kinds, views::TEXT);
    OPENVINO_ASSERT(m_seen.empty() || num_placeholders == num_rows,
                    "The prompt has ",
                    num_placeholders,
                    " placeholders, but its images and videos have ",
                    num_rows,
                    " embeddings");

    const size_t width = inputs_embeds.get_shape().at(2);
    size_t token = 0;
    for (const Seen& seen : m_seen) {
        OPENVINO_ASSERT(seen.rows.get_shape().at(2) == width, "Image and text embeddings differ in width");
        for (int64_t row = 0; row < seen.shown.tokens; ++row, ++token) {
            while (kinds[token] == views::TEXT) {
                ++token;
            }
            if (token >= cached) {
                std::copy_n(seen.rows.data<const float>() + row * width,
                            width,
                            inputs_embeds.data<float>() + (token - cached) * width);
            }
        }
    }
}

void InputsEmbedderViews::number_tokens(const std::vector<int64_t>& kinds, size_t cached) {
    if (m_model.token_types) {
        m_extra_inputs["token_type_ids"] = tensor_of({m_model.token_types(kinds)}, cached);
    }
    if (m_model.positions) {
        std::vector<views::Grid> grids;
        for (const Seen& seen : m_seen) {
            grids.push_back(seen.medium->grid ? seen.medium->grid(seen.shown) : views::Grid{1, seen.shown.tokens});
        }
        const auto positions = m_model.positions(kinds, grids);
        OPENVINO_ASSERT(positions.at(0).size() == kinds.size(),
                        "The grids of the images do not fit their placeholders");
        m_position_ids = tensor_of(positions, cached);
        m_rope_delta = positions.back().back() + 1 - python::len(kinds);
    }
}

ov::Tensor InputsEmbedderViews::get_inputs_embeds(const std::string& prompt,
                                                  const std::vector<EncodedImage>& images,
                                                  VLMPerfMetrics& metrics,
                                                  bool recalculate_merged_embeddings,
                                                  const std::vector<size_t>& images_sequence) {
    return get_inputs_embeds(prompt, images, {}, metrics, recalculate_merged_embeddings, images_sequence, {}, {});
}

ov::Tensor InputsEmbedderViews::get_inputs_embeds(const std::string& prompt,
                                                  const std::vector<EncodedImage>& images,
                                                  const std::vector<EncodedVideo>& videos,
                                                  VLMPerfMetrics& metrics,
                                                  bool,
                                                  const std::vector<size_t>& images_sequence,
                                                  const std::vector<size_t>& videos_sequence,
                                                  const VisionCounts&) {
    // Only the stateful pipeline records the types of its cache.
    OPENVINO_ASSERT(!m_model.requires_sdpa || m_cache_state.has_kvcache() || m_cache_state.has_linear(),
                    "This model does not support paged attention. Use VLMPipeline without a scheduler_config.");
    std::vector<Seen> pictures, clips;
    for (size_t id : images_sequence) {
        pictures.push_back({&m_model.image, VisionEncoderViews::shown_as(images.at(id)), images[id].resized_source});
    }
    for (size_t id : videos_sequence) {
        clips.push_back(
            {&m_model.video.value(), VisionEncoderViews::shown_as(videos.at(id)), videos[id].video_features});
    }
    if (m_model.token_types && m_is_chat_conversation && !(pictures.empty() && clips.empty())) {
        // The model counts token types from the start of its cache, so it would mask an image behind one wrongly.
        m_cache_state.reset_state();
        m_cache_state.reset_mem_state = true;
    }

    std::string text = m_model.before_expansion(apply_chat_template(prompt, metrics));
    pictures = with_earlier(pictures, m_model.image, text);
    text = expand(text, pictures, m_model.video ? with_earlier(clips, *m_model.video, text) : clips);
    const auto start = std::chrono::steady_clock::now();
    const std::vector<int64_t> ids = tokenize(m_model.after_expansion(text));
    PerfMetrics::emplace_duration(metrics.raw_metrics.tokenization_durations, start);

    const ov::Tensor new_ids = update_history(tensor_of({ids}));
    m_prev_hist_length = m_cache_state.get_state().size();
    m_cache_state.add_inputs(new_ids);

    CircularBufferQueueElementGuard<EmbeddingsRequest> embeddings_request_guard(m_embedding->get_request_queue().get());
    // The result belongs to the infer request, which another thread may take once the guard is gone.
    const ov::Tensor text_embeds = get_text_embedding(embeddings_request_guard.get(), new_ids, metrics);
    ov::Tensor inputs_embeds(text_embeds.get_element_type(), text_embeds.get_shape());
    text_embeds.copy_to(inputs_embeds);

    std::vector<int64_t> kinds;
    for (int64_t id : ids) {
        kinds.push_back(m_kind_of_id.count(id) ? m_kind_of_id.at(id) : views::TEXT);
    }
    merge(inputs_embeds, kinds, ids.size() - new_ids.get_size());
    number_tokens(kinds, ids.size() - new_ids.get_size());
    return inputs_embeds;
}

// if has_token_type_ids
bool InputsEmbedderViews::has_token_type_ids() const {
    return static_cast<bool>(m_model.token_types);
}

std::pair<ov::Tensor, ov::Tensor> InputsEmbedderViews::get_inputs_embeds_with_token_type_ids(
    const std::string& prompt,
    const std::vector<EncodedImage>& images,
    VLMPerfMetrics& metrics,
    bool recalculate_merged_embeddings,
    const std::vector<size_t>& images_sequence) {
    return get_inputs_embeds_with_token_type_ids(prompt,
                                                 images,
                                                 {},
                                                 metrics,
                                                 recalculate_merged_embeddings,
                                                 images_sequence,
                                                 {},
                                                 {});
}

std::pair<ov::Tensor, ov::Tensor> InputsEmbedderViews::get_inputs_embeds_with_token_type_ids(
    const std::string& prompt,
    const std::vector<EncodedImage>& images,
    const std::vector<EncodedVideo>& videos,
    VLMPerfMetrics& metrics,
    bool recalculate_merged_embeddings,
    const std::vector<size_t>& images_sequence,
    const std::vector<size_t>& videos_sequence,
    const VisionCounts& history_vision_count) {
    const ov::Tensor inputs_embeds = get_inputs_embeds(prompt,
                                                       images,
                                                       videos,
                                                       metrics,
                                                       recalculate_merged_embeddings,
                                                       images_sequence,
                                                       videos_sequence,
                                                       history_vision_count);
    return {inputs_embeds, m_extra_inputs.at("token_type_ids")};
}
// else
const std::unordered_map<std::string, ov::Tensor>& InputsEmbedderViews::get_lm_extra_inputs() const {
    return m_extra_inputs;
}
// endif

InputsEmbedderViews::Positions InputsEmbedderViews::get_position_ids(size_t inputs_embeds_size, size_t history_size) {
    if (!m_model.positions) {
        return IInputsEmbedder::get_position_ids(inputs_embeds_size, history_size);
    }
    return {m_position_ids, m_rope_delta};
}

InputsEmbedderViews::Positions InputsEmbedderViews::get_generation_phase_position_ids(size_t inputs_embeds_size,
                                                                                      size_t history_size,
                                                                                      int64_t rope_delta) {
    if (!m_model.positions) {
        return IInputsEmbedder::get_position_ids(inputs_embeds_size, history_size);
    }
    const int64_t first = history_size, end = first + inputs_embeds_size;
    std::vector<std::vector<int64_t>> positions(m_position_axes, python::range(first + rope_delta, end + rope_delta));
    if (m_position_axes == 4) {  // the first of four counts tokens, as in update_3d_position_ids
        positions[0] = python::range(first, end);
    }
    return {tensor_of(positions), rope_delta};
}

void InputsEmbedderViews::finish_chat() {
    IInputsEmbedder::finish_chat();
    m_seen.clear();
}

}  // namespace ov::genai

// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/mllama/classes.hpp"

#include <algorithm>
#include <fstream>

#include "json_utils.hpp"
#include "utils.hpp"
#include "visual_language/clip.hpp"

namespace ov::genai {

namespace {

using mllama::IMAGE_TOKEN;

// [1, tokens, images, max_image_tiles]
const std::string CROSS_ATTENTION_MASK = "cross_attention_mask";
// [1, images]. A zero switches the cross-attention layers off, for a prompt without images.
const std::string IMAGE_MASK = "image_mask";

nlohmann::json read_json_if_exists(const std::filesystem::path& path) {
    std::ifstream stream(path);
    return stream.is_open() ? nlohmann::json::parse(stream) : nlohmann::json::object();
}

template <typename T>
ov::Tensor filled(const ov::Shape& shape, T value) {
    ov::Tensor tensor(ov::element::from<T>(), shape);
    std::fill_n(tensor.data<T>(), tensor.get_size(), value);
    return tensor;
}

ov::Tensor copy_of(const ov::Tensor& tensor) {
    ov::Tensor copy(tensor.get_element_type(), tensor.get_shape());
    tensor.copy_to(copy);
    return copy;
}

clip_image_u8 resize(const clip_image_u8& image, int height, int width, int resample) {
    // clip.cpp always resizes the width first. Pillow 13 starts with the height where that shrinks far more, and the
    // order shows in the result, since each pass rounds and clips to 8 bits.
    if (width != image.nx && image.ny - height > std::max(0, 2 * (image.nx - width))) {
        return resize(resize(image, height, image.nx, resample), height, width, resample);
    }

    clip_image_u8 resized;
    switch (resample) {
    case 1:
        lanczos_resize(image, resized, width, height);
        break;
    case 2:
        bilinear_resize(image, resized, width, height);
        break;
    case 3:
        bicubic_resize(image, resized, width, height);
        break;
    default:
        OPENVINO_THROW("Unsupported resample ", resample, ". Expected 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
    }
    return resized;
}

size_t count_image_tokens(const std::string& prompt) {
    size_t count = 0;
    for (size_t at = prompt.find(IMAGE_TOKEN); at != std::string::npos; at = prompt.find(IMAGE_TOKEN, at + 1)) {
        ++count;
    }
    return count;
}

// Copies of an EncodedImage share their tensors, and nothing writes to those.
bool is_same_image(const EncodedImage& left, const EncodedImage& right) {
    return left.cross_attention_states.begin()->second.data() == right.cross_attention_states.begin()->second.data();
}

// One state of all images, joined along the axis of positions.
ov::Tensor join_states(const std::vector<EncodedImage>& images, const std::string& name) {
    const ov::Tensor& first = images.front().cross_attention_states.at(name);
    if (images.size() == 1) {
        return first;
    }
    ov::Shape shape = first.get_shape();
    const size_t per_head = shape.at(2) * shape.at(3);
    shape[2] *= images.size();
    ov::Tensor joined(ov::element::f32, shape);
    float* out = joined.data<float>();
    for (size_t head = 0; head < shape[1]; ++head) {
        for (const EncodedImage& image : images) {
            const float* state = image.cross_attention_states.at(name).data<const float>();
            out = std::copy_n(state + head * per_head, per_head, out);
        }
    }
    return joined;
}

}  // namespace

MllamaConfig::MllamaConfig(const std::filesystem::path& config_dir) {
    using utils::read_json_param;

    const nlohmann::json combined = read_json_if_exists(config_dir / "processor_config.json");
    const nlohmann::json processor = combined.contains("image_processor")
                                         ? combined.at("image_processor")
                                         : read_json_if_exists(config_dir / "preprocessor_config.json");
    read_json_param(processor, "size.height", image.tile_size);
    read_json_param(processor, "max_image_tiles", image.max_image_tiles);
    read_json_param(processor, "resample", image.resample);
    read_json_param(processor, "do_rescale", image.do_rescale);
    read_json_param(processor, "rescale_factor", image.rescale_factor);
    read_json_param(processor, "do_normalize", image.do_normalize);
    utils::read_mean_std_params(processor, "image_mean", image.image_mean);
    utils::read_mean_std_params(processor, "image_std", image.image_std);

    const nlohmann::json model = read_json_if_exists(config_dir / "config.json");
    size_t hidden_size = 4096;
    size_t num_attention_heads = 32;
    std::vector<size_t> layers{3, 8, 13, 18, 23, 28, 33, 38};
    read_json_param(model, "image_token_index", image_token_id);
    read_json_param(model, "text_config.hidden_size", hidden_size);
    read_json_param(model, "text_config.num_attention_heads", num_attention_heads);
    read_json_param(model, "text_config.num_key_value_heads", num_key_value_heads);
    read_json_param(model, "text_config.cross_attention_layers", layers);
    OPENVINO_ASSERT(image.tile_size > 0 && image.max_image_tiles > 0 && num_attention_heads > 0 && !layers.empty(),
                    "size.height, max_image_tiles and num_attention_heads must be positive, "
                    "and cross_attention_layers must not be empty");

    head_size = hidden_size / num_attention_heads;
    for (size_t layer : layers) {
        state_names.push_back("cross_key." + std::to_string(layer));
        state_names.push_back("cross_value." + std::to_string(layer));
    }
}

VisionEncoderMllama::VisionEncoderMllama(const std::filesystem::path& model_dir,
                                         const std::string& device,
                                         const ov::AnyMap properties)
    : VisionEncoder(model_dir, device, properties),
      m_config(model_dir) {
    check_outputs();
}

VisionEncoderMllama::VisionEncoderMllama(const ModelsMap& models_map,
                                         const std::filesystem::path& config_dir_path,
                                         const std::string& device,
                                         const ov::AnyMap properties)
    : VisionEncoder(models_map, config_dir_path, device, properties),
      m_config(config_dir_path) {
    check_outputs();
}

void VisionEncoderMllama::check_outputs() {
    CircularBufferQueueElementGuard<ov::InferRequest> infer_request_guard(m_ireq_queue_vision_encoder.get());
    const ov::CompiledModel model = infer_request_guard.get().get_compiled_model();
    for (const std::string& name : m_config.state_names) {
        const auto is_named = [&name](const ov::Output<const ov::Node>& output) {
            return output.get_names().count(name) > 0;
        };
        OPENVINO_ASSERT(std::any_of(model.outputs().begin(), model.outputs().end(), is_named),
                        "The vision model has no output '",
                        name,
                        "'. Llama 3.2 Vision needs an export whose vision "
                        "model gives the keys and values of each of the cross_attention_layers in config.json");
    }
}

EncodedImage VisionEncoderMllama::encode(const ov::Tensor& image, const ov::AnyMap&) {
    OPENVINO_ASSERT(image.get_size() > 0 && image.get_shape().at(3) == 3,
                    "Expected a non-empty RGB image, got shape ",
                    image.get_shape());
    const mllama::ImageConfig& config = m_config.image;
    const mllama::Tiling tiling = mllama::choose_tiling(image.get_shape()[1], image.get_shape()[2], config);
    const clip_image_u8 resized = resize(tensor_to_clip_image_u8(image),
                                         static_cast<int>(tiling.height),
                                         static_cast<int>(tiling.width),
                                         config.resample);

    ov::Tensor pixel_values(ov::element::f32, {1, 1, config.max_image_tiles, 3, config.tile_size, config.tile_size});
    mllama::write_tiles(resized.buf.data(), tiling, config, pixel_values.data<float>());
    ov::Tensor aspect_ratio_mask = filled<int64_t>({1, 1, config.max_image_tiles}, 0);
    std::fill_n(aspect_ratio_mask.data<int64_t>(), tiling.rows * tiling.columns, 1);

    CircularBufferQueueElementGuard<ov::InferRequest> infer_request_guard(m_ireq_queue_vision_encoder.get());
    ov::InferRequest& encoder = infer_request_guard.get();
    encoder.set_tensor("pixel_values", pixel_values);
    encoder.set_tensor("aspect_ratio_ids", filled<int64_t>({1, 1}, tiling.aspect_ratio_id));
    encoder.set_tensor("aspect_ratio_mask", aspect_ratio_mask);
    encoder.infer();

    EncodedImage encoded;
    for (const std::string& name : m_config.state_names) {
        encoded.cross_attention_states[name] = copy_of(encoder.get_tensor(name));
    }
    encoded.patches_grid = {static_cast<int>(tiling.rows), static_cast<int>(tiling.columns)};
    encoded.slices_shape = {tiling.rows, tiling.columns};
    encoded.num_image_tokens = 1;
    return encoded;
}

InputsEmbedderMllama::InputsEmbedderMllama(const VLMConfig& vlm_config,
                                           const std::filesystem::path& model_dir,
                                           const Tokenizer& tokenizer,
                                           const std::string& device,
                                           const ov::AnyMap device_config)
    : IInputsEmbedder(vlm_config, model_dir, tokenizer, device, device_config),
      m_config(model_dir) {
    adapt_chat_template();
    set_images({});
}

InputsEmbedderMllama::InputsEmbedderMllama(const VLMConfig& vlm_config,
                                           const ModelsMap& models_map,
                                           const Tokenizer& tokenizer,
                                           const std::filesystem::path& config_dir_path,
                                           const std::string& device,
                                           const ov::AnyMap device_config)
    : IInputsEmbedder(vlm_config, models_map, tokenizer, config_dir_path, device, device_config),
      m_config(config_dir_path) {
    adapt_chat_template();
    set_images({});
}

void InputsEmbedderMllama::adapt_chat_template() {
    m_tokenizer.set_chat_template(mllama::with_image_parts(m_tokenizer.get_chat_template()));
}

NormalizedPrompt InputsEmbedderMllama::normalize_prompt(const std::string& prompt,
                                                        size_t base_id,
                                                        const std::vector<EncodedImage>& images) const {
    auto [unified_prompt, images_sequence] = normalize(prompt, IMAGE_TOKEN, IMAGE_TOKEN, base_id, images.size());
    return {std::move(unified_prompt), std::move(images_sequence), {}};
}

ov::Tensor InputsEmbedderMllama::apply_chat_template_tokenize(const std::string& prompt, VLMPerfMetrics& metrics) {
    std::string text = prompt;
    if (m_apply_chat_template && !m_is_chat_conversation) {
        const auto template_start = std::chrono::steady_clock::now();
        text = m_tokenizer.apply_chat_template(ChatHistory({{{"role", "user"}, {"content", prompt}}}), true);
        PerfMetrics::emplace_duration(metrics.raw_metrics.chat_template_durations, template_start);
    }

    // As in transformers, the tokenizer adds nothing to a text that begins with its BOS.
    const auto encode_start = std::chrono::steady_clock::now();
    const std::string bos = m_tokenizer.get_bos_token();
    const bool begins_with_bos = !bos.empty() && text.rfind(bos, 0) == 0;
    const bool adds = m_add_special_tokens_is_set ? m_add_special_tokens : !begins_with_bos;
    ov::Tensor ids = m_tokenizer.encode(mllama::with_bos(text, bos), add_special_tokens(adds)).input_ids;
    PerfMetrics::emplace_duration(metrics.raw_metrics.tokenization_durations, encode_start);
    return ids;
}

ov::Tensor InputsEmbedderMllama::get_inputs_embeds(const std::string& prompt,
                                                   const std::vector<EncodedImage>& images,
                                                   VLMPerfMetrics& metrics,
                                                   bool,
                                                   const std::vector<size_t>& images_sequence) {
    std::vector<EncodedImage> all_images = collect_images(prompt, images, images_sequence);
    const bool images_changed =
        !std::equal(all_images.begin(), all_images.end(), m_images.begin(), m_images.end(), is_same_image);
    if (images_changed) {
        set_images(std::move(all_images));
    }

    // The tokens before the first image attend to all images, even those of later turns, so new images void the
    // whole KV cache. Nor can it be trusted if the cache state has no record of the last answer, as after beam search.
    if (m_is_chat_conversation && (images_changed || m_cache_state.get_state().size() <= m_last_prompt_length)) {
        m_cache_state.reset_state();
        m_cache_state.reset_mem_state = true;
    }

    const ov::Tensor input_ids = get_encoded_input_ids(prompt, metrics);
    const int64_t* const first_id = input_ids.data<const int64_t>();
    const std::vector<int64_t> all_ids = m_is_chat_conversation
                                             ? m_cache_state.get_state()
                                             : std::vector<int64_t>(first_id, first_id + input_ids.get_size());
    m_last_prompt_length = all_ids.size();
    m_lm_extra_inputs[CROSS_ATTENTION_MASK] = make_mask(all_ids, input_ids.get_size());

    CircularBufferQueueElementGuard<EmbeddingsRequest> embeddings_request_guard(m_embedding->get_request_queue().get());
    // The embeddings belong to the infer request, which another thread may take once the guard is gone.
    return copy_of(get_text_embedding(embeddings_request_guard.get(), input_ids, metrics));
}

std::vector<EncodedImage> InputsEmbedderMllama::collect_images(const std::string& prompt,
                                                               const std::vector<EncodedImage>& images,
                                                               const std::vector<size_t>& images_sequence) const {
    const size_t num_tags = count_image_tokens(prompt);
    const size_t num_given = images_sequence.size();
    // A ChatHistory brings its earlier images again. After start_chat(), each turn brings only its own.
    const bool brings_all = !images.empty() && !m_images.empty() && is_same_image(images.front(), m_images.front());
    const size_t num_kept = m_is_chat_conversation && !brings_all ? m_images.size() : 0;
    OPENVINO_ASSERT(num_given <= num_tags && num_tags <= num_given + num_kept,
                    "The prompt holds ",
                    IMAGE_TOKEN,
                    " ",
                    num_tags,
                    " times, for ",
                    num_given + num_kept,
                    " images. Leave that token out of the text, and place images with <ov_genai_image_N>");

    // The images of a cancelled turn are at the end, and are left out here since their tags are gone.
    std::vector<EncodedImage> collected(m_images.begin(), m_images.begin() + (num_tags - num_given));
    for (size_t image_id : images_sequence) {
        collected.push_back(images.at(image_id));
    }
    return collected;
}

void InputsEmbedderMllama::set_images(std::vector<EncodedImage> images) {
    // Each tensor is a new one, since requests that are still running share the old ones.
    std::unordered_map<std::string, ov::Tensor> inputs;
    inputs[IMAGE_MASK] = images.empty() ? filled<int64_t>({1, 1}, 0) : filled<int64_t>({1, images.size()}, 1);
    const ov::Shape placeholder_shape{1, m_config.num_key_value_heads, 1, m_config.head_size};
    for (const std::string& name : m_config.state_names) {
        inputs[name] = images.empty() ? filled(placeholder_shape, 0.0f) : join_states(images, name);
    }
    m_lm_extra_inputs = std::move(inputs);
    m_images = std::move(images);
}

ov::Tensor InputsEmbedderMllama::make_mask(const std::vector<int64_t>& ids, size_t num_new_tokens) const {
    const auto num_placeholders = static_cast<size_t>(std::count(ids.begin(), ids.end(), m_config.image_token_id));
    OPENVINO_ASSERT(num_placeholders == m_images.size(),
                    "The tokenized prompt holds the id ",
                    m_config.image_token_id,
                    " ",
                    num_placeholders,
                    " times, for ",
                    m_images.size(),
                    " images. The tokenizer must encode ",
                    IMAGE_TOKEN,
                    " as the image_token_index of config.json");
    if (m_images.empty()) {
        return filled<int64_t>({1, num_new_tokens, 1, 1}, 0);
    }

    std::vector<size_t> num_tiles;
    for (const EncodedImage& image : m_images) {
        num_tiles.push_back(image.patches_grid.first * image.patches_grid.second);
    }
    const size_t max_image_tiles = m_config.image.max_image_tiles;
    const size_t num_cached = ids.size() - num_new_tokens;
    const std::vector<int64_t> values =
        mllama::make_cross_attention_mask(ids, num_cached, m_config.image_token_id, num_tiles, max_image_tiles);
    ov::Tensor mask(ov::element::i64, {1, num_new_tokens, m_images.size(), max_image_tiles});
    std::copy(values.begin(), values.end(), mask.data<int64_t>());
    return mask;
}

const std::unordered_map<std::string, ov::Tensor>& InputsEmbedderMllama::get_lm_extra_inputs() const {
    return m_lm_extra_inputs;
}

LMInputRules InputsEmbedderMllama::get_lm_extra_input_rules() const {
    LMInputRules rules{{CROSS_ATTENTION_MASK, LMInputRule::REPEAT_LAST}, {IMAGE_MASK, LMInputRule::SET_ONCE}};
    for (const std::string& name : m_config.state_names) {
        rules[name] = LMInputRule::SET_ONCE;
    }
    return rules;
}

bool InputsEmbedderMllama::needs_earlier_images() const {
    return true;
}

void InputsEmbedderMllama::start_chat(const std::string& system_message) {
    IInputsEmbedder::start_chat(system_message);
    set_images({});
}

void InputsEmbedderMllama::finish_chat() {
    IInputsEmbedder::finish_chat();
    set_images({});
}

}  // namespace ov::genai

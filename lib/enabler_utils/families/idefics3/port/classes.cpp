// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/idefics3/classes.hpp"

#include <algorithm>
#include <fstream>
#include <regex>

#include "json_utils.hpp"
#include "utils.hpp"
#include "visual_language/clip.hpp"

namespace ov::genai {

namespace {

const std::string IMAGE_TOKEN = "<image>";
const std::string BOUNDARY_TOKEN = "<fake_token_around_image>";
const std::string OVERVIEW_TOKEN = "<global-img>";

// The chat template uses Jinja's capitalize filter, which Minja lacks.
const std::string CAPITALIZE_FILTER = "{%- macro capitalize(text) -%}{{ text.lower().capitalize() }}{%- endmacro -%}";

// The transformers processor caps the first resize at this side, whatever the model asks for.
constexpr size_t MAX_SIDE = 4096;

nlohmann::json read_json_if_exists(const std::filesystem::path& path) {
    std::ifstream stream(path);
    return stream.is_open() ? nlohmann::json::parse(stream) : nlohmann::json::object();
}

int64_t read_image_token_id(const std::filesystem::path& config_dir) {
    constexpr int64_t transformers_default = 128257;
    return read_json_if_exists(config_dir / "config.json").value("image_token_id", transformers_default);
}

size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

// The order of the floating-point operations is that of transformers: another one can truncate to another size.
ImageSize with_longer_side(ImageSize size, size_t longer_side, size_t shorter_side_multiple) {
    const double aspect_ratio = static_cast<double>(size.width) / size.height;
    const bool is_wide = size.width >= size.height;
    const auto scaled = static_cast<size_t>(is_wide ? longer_side / aspect_ratio : longer_side * aspect_ratio);
    const size_t shorter_side = std::max<size_t>(round_up(scaled, shorter_side_multiple), 1);
    return is_wide ? ImageSize{shorter_side, longer_side} : ImageSize{longer_side, shorter_side};
}

ImageSize size_of(const clip_image_u8& image) {
    return {static_cast<size_t>(image.ny), static_cast<size_t>(image.nx)};
}

ImageSize first_resize_size(ImageSize size, const Idefics3ImageConfig& config) {
    if (config.fixed_size.height != 0 && config.fixed_size.width != 0) {
        return config.fixed_size;
    }
    size = with_longer_side(size, config.longest_edge, 2);
    return std::max(size.height, size.width) > MAX_SIDE ? with_longer_side(size, MAX_SIDE, 1) : size;
}

clip_image_u8 resize(const clip_image_u8& image, ImageSize size, int resample) {
    const int width = static_cast<int>(size.width);
    const int height = static_cast<int>(size.height);
    // clip.cpp always resizes the width first. Pillow 13 starts with the height where that shrinks far more, and the
    // order shows in the result, since each pass rounds and clips to 8 bits.
    if (width != image.nx && image.ny - height > std::max(0, 2 * (image.nx - width))) {
        return resize(resize(image, {size.height, size_of(image).width}, resample), size, resample);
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

// Writes the tile whose corner is at (top, left) as normalized [3, tile_size, tile_size]. Returns its end.
float* write_tile(const clip_image_u8& image, size_t top, size_t left, const Idefics3ImageConfig& config, float* out) {
    for (size_t channel = 0; channel < 3; ++channel) {
        std::array<float, 256> levels;
        for (size_t level = 0; level < levels.size(); ++level) {
            const auto value = static_cast<float>(config.do_rescale ? level * config.rescale_factor : level);
            levels[level] =
                config.do_normalize ? (value - config.image_mean[channel]) / config.image_std[channel] : value;
        }
        for (size_t y = top; y < top + config.tile_size; ++y) {
            const uint8_t* row = image.buf.data() + (y * image.nx + left) * 3 + channel;
            for (size_t x = 0; x < config.tile_size; ++x) {
                *out++ = levels[row[x * 3]];
            }
        }
    }
    return out;
}

struct Tiles {
    ov::Tensor pixel_values;  // [rows * columns + 1, 3, tile_size, tile_size]
    size_t rows = 0;
    size_t columns = 0;
};

Tiles split_into_tiles(clip_image_u8 image, const Idefics3ImageConfig& config) {
    const size_t side = config.tile_size;
    if (config.do_resize) {
        image = resize(image, first_resize_size(size_of(image), config), config.resample);
    }

    Tiles tiles;
    if (config.do_image_splitting) {
        const size_t longer_side = round_up(std::max(image.nx, image.ny), side);
        const ImageSize canvas = with_longer_side(size_of(image), longer_side, side);
        image = resize(image, canvas, config.resample);
        if (longer_side > side) {
            tiles.rows = canvas.height / side;
            tiles.columns = canvas.width / side;
        }
    }

    tiles.pixel_values = ov::Tensor(ov::element::f32, {tiles.rows * tiles.columns + 1, 3, side, side});
    float* out = tiles.pixel_values.data<float>();
    for (size_t row = 0; row < tiles.rows; ++row) {
        for (size_t column = 0; column < tiles.columns; ++column) {
            out = write_tile(image, row * side, column * side, config, out);
        }
    }
    write_tile(resize(image, {side, side}, config.resample), 0, 0, config, out);
    return tiles;
}

// transformers 4.55 to 4.57 and optimum-intel shrink each patch's fractional coordinate by 1e-6 before they look up
// its bucket, so a patch that lies exactly on a boundary takes the bucket before it: 0, 0, 1, 2, ...
ov::Tensor make_patch_position_ids(size_t num_tiles, size_t patches_per_side, size_t buckets_per_side) {
    const auto bucket = [&](size_t patch) {
        return patch == 0 ? 0 : (patch * buckets_per_side - 1) / patches_per_side;
    };
    ov::Tensor position_ids(ov::element::i64, {num_tiles, patches_per_side * patches_per_side});
    int64_t* out = position_ids.data<int64_t>();
    for (size_t tile = 0; tile < num_tiles; ++tile) {
        for (size_t y = 0; y < patches_per_side; ++y) {
            for (size_t x = 0; x < patches_per_side; ++x) {
                *out++ = static_cast<int64_t>(bucket(y) * buckets_per_side + bucket(x));
            }
        }
    }
    return position_ids;
}

std::string expand_image_tag(const EncodedImage& image) {
    std::string placeholders;
    for (size_t token = 0; token < image.resized_source.get_shape().at(1); ++token) {
        placeholders += IMAGE_TOKEN;
    }

    const auto [rows, columns] = image.patches_grid;
    std::string expanded;
    for (int row = 1; row <= rows; ++row) {
        for (int column = 1; column <= columns; ++column) {
            expanded += BOUNDARY_TOKEN + "<row_" + std::to_string(row) + "_col_" + std::to_string(column) + ">";
            expanded += placeholders;
        }
        expanded += row == rows ? "\n\n" : "\n";
    }
    return expanded + BOUNDARY_TOKEN + OVERVIEW_TOKEN + placeholders + BOUNDARY_TOKEN;
}

// The template writes "User:" before an image and "User: " before text, and tells them apart by the type of the
// message's first part. Here a message is one string with its images expanded, so the template is given that string
// as a text part, and is taught that a text which begins with the boundary token begins with an image.
std::string accept_expanded_images(const std::string& chat_template) {
    const std::string wrap_strings =
        "{%- set wrapped = namespace(messages=[]) -%}"
        "{%- for item in messages -%}"
        "{%- set parts = [{'type': 'text', 'text': item['content']}] if item['content'] is string "
        "else item['content'] -%}"
        "{%- set wrapped.messages = wrapped.messages + [{'role': item['role'], 'content': parts}] -%}"
        "{%- endfor -%}"
        "{%- set messages = wrapped.messages -%}";
    const std::regex starts_with_image{R"((\w+\[['"]content['"]\]\[0\])\[['"]type['"]\]\s*==\s*['"]image['"])"};

    if (!std::regex_search(chat_template, starts_with_image)) {
        return chat_template;
    }
    const std::string or_expanded =
        "($& or ($1['type'] == 'text' and $1['text'].startswith('" + BOUNDARY_TOKEN + "')))";
    return wrap_strings + std::regex_replace(chat_template, starts_with_image, or_expanded);
}

}  // namespace

Idefics3ImageConfig::Idefics3ImageConfig(const std::filesystem::path& config_dir) {
    using utils::read_json_param;

    const nlohmann::json combined = read_json_if_exists(config_dir / "processor_config.json");
    const nlohmann::json processor = combined.contains("image_processor")
                                         ? combined.at("image_processor")
                                         : read_json_if_exists(config_dir / "preprocessor_config.json");
    read_json_param(processor, "do_resize", do_resize);
    read_json_param(processor, "size.longest_edge", longest_edge);
    read_json_param(processor, "size.height", fixed_size.height);
    read_json_param(processor, "size.width", fixed_size.width);
    read_json_param(processor, "resample", resample);
    read_json_param(processor, "do_image_splitting", do_image_splitting);
    read_json_param(processor, "max_image_size.longest_edge", tile_size);
    read_json_param(processor, "do_rescale", do_rescale);
    read_json_param(processor, "rescale_factor", rescale_factor);
    read_json_param(processor, "do_normalize", do_normalize);
    utils::read_mean_std_params(processor, "image_mean", image_mean);
    utils::read_mean_std_params(processor, "image_std", image_std);

    const nlohmann::json model = read_json_if_exists(config_dir / "config.json");
    read_json_param(model, "vision_config.patch_size", patch_size);
    read_json_param(model, "vision_config.image_size", vision_image_size);
    OPENVINO_ASSERT(patch_size > 0 && tile_size >= patch_size && vision_image_size >= patch_size,
                    "max_image_size.longest_edge and vision_config.image_size must each hold at least one patch");
}

VisionEncoderIdefics3::VisionEncoderIdefics3(const std::filesystem::path& model_dir,
                                             const std::string& device,
                                             const ov::AnyMap properties)
    : VisionEncoder(model_dir, device, properties),
      m_image_config(model_dir) {}

VisionEncoderIdefics3::VisionEncoderIdefics3(const ModelsMap& models_map,
                                             const std::filesystem::path& config_dir_path,
                                             const std::string& device,
                                             const ov::AnyMap properties)
    : VisionEncoder(models_map, config_dir_path, device, properties),
      m_image_config(config_dir_path) {}

EncodedImage VisionEncoderIdefics3::encode(const ov::Tensor& image, const ov::AnyMap&) {
    OPENVINO_ASSERT(image.get_size() > 0 && image.get_shape().at(3) == 3,
                    "Expected a non-empty RGB image, got shape ",
                    image.get_shape());
    const Tiles tiles = split_into_tiles(tensor_to_clip_image_u8(image), m_image_config);
    const size_t num_tiles = tiles.pixel_values.get_shape().at(0);
    const size_t patches_per_side = m_image_config.tile_size / m_image_config.patch_size;
    const size_t buckets_per_side = m_image_config.vision_image_size / m_image_config.patch_size;

    // Tiles are resized to fit, never padded, so no patch is masked.
    ov::Tensor patch_mask(ov::element::boolean, {num_tiles, patches_per_side, patches_per_side});
    std::fill_n(patch_mask.data<bool>(), patch_mask.get_size(), true);

    CircularBufferQueueElementGuard<ov::InferRequest> infer_request_guard(m_ireq_queue_vision_encoder.get());
    ov::InferRequest& encoder = infer_request_guard.get();
    encoder.set_tensor("pixel_values", tiles.pixel_values);
    encoder.set_tensor("patch_attention_mask", patch_mask);
    encoder.set_tensor("patch_position_ids", make_patch_position_ids(num_tiles, patches_per_side, buckets_per_side));
    encoder.infer();

    const ov::Tensor features = encoder.get_output_tensor(0);
    EncodedImage encoded;
    encoded.resized_source = ov::Tensor(features.get_element_type(), features.get_shape());
    features.copy_to(encoded.resized_source);
    encoded.resized_source_size = {patches_per_side, patches_per_side};
    encoded.patches_grid = {static_cast<int>(tiles.rows), static_cast<int>(tiles.columns)};
    encoded.slices_shape = {num_tiles, 1, features.get_shape().at(1), features.get_shape().at(2)};
    encoded.num_image_tokens = num_tiles * features.get_shape().at(1);
    return encoded;
}

InputsEmbedderIdefics3::InputsEmbedderIdefics3(const VLMConfig& vlm_config,
                                               const std::filesystem::path& model_dir,
                                               const Tokenizer& tokenizer,
                                               const std::string& device,
                                               const ov::AnyMap device_config)
    : IInputsEmbedder(vlm_config, model_dir, tokenizer, device, device_config),
      m_image_token_id(read_image_token_id(model_dir)) {
    adapt_tokenizer();
}

InputsEmbedderIdefics3::InputsEmbedderIdefics3(const VLMConfig& vlm_config,
                                               const ModelsMap& models_map,
                                               const Tokenizer& tokenizer,
                                               const std::filesystem::path& config_dir_path,
                                               const std::string& device,
                                               const ov::AnyMap device_config)
    : IInputsEmbedder(vlm_config, models_map, tokenizer, config_dir_path, device, device_config),
      m_image_token_id(read_image_token_id(config_dir_path)) {
    adapt_tokenizer();
}

void InputsEmbedderIdefics3::adapt_tokenizer() {
    const std::string chat_template = m_tokenizer.get_chat_template();
    const bool is_patched = chat_template.rfind(CAPITALIZE_FILTER, 0) == 0;  // pipelines can share a tokenizer
    if (!chat_template.empty() && !is_patched) {
        m_tokenizer.set_chat_template(CAPITALIZE_FILTER + accept_expanded_images(chat_template));
    }

    // As in transformers, the tokenizer adds its BOS only where the template writes none.
    const std::string bos = m_tokenizer.get_bos_token();
    const bool template_writes_bos = chat_template.find("bos_token") != std::string::npos ||
                                     (!bos.empty() && chat_template.find(bos) != std::string::npos);
    set_add_special_tokens(!template_writes_bos);
}

NormalizedPrompt InputsEmbedderIdefics3::normalize_prompt(const std::string& prompt,
                                                          size_t base_id,
                                                          const std::vector<EncodedImage>& images) const {
    auto [unified_prompt, images_sequence] = normalize(prompt, IMAGE_TOKEN, IMAGE_TOKEN, base_id, images.size());

    size_t position = 0;
    for (size_t image_id : images_sequence) {
        position = unified_prompt.find(IMAGE_TOKEN, position);
        OPENVINO_ASSERT(position != std::string::npos, "The prompt has no tag for image ", image_id);
        const std::string expanded = expand_image_tag(images.at(image_id - base_id));
        unified_prompt.replace(position, IMAGE_TOKEN.size(), expanded);
        position += expanded.size();
    }
    return {std::move(unified_prompt), std::move(images_sequence), {}};
}

ov::Tensor InputsEmbedderIdefics3::get_inputs_embeds(const std::string& prompt,
                                                     const std::vector<EncodedImage>& images,
                                                     VLMPerfMetrics& metrics,
                                                     bool,
                                                     const std::vector<size_t>& images_sequence) {
    const ov::Tensor input_ids = get_encoded_input_ids(prompt, metrics);
    const int64_t* const first_id = input_ids.data<const int64_t>();
    const int64_t* const last_id = first_id + input_ids.get_size();

    size_t num_rows = 0;
    for (size_t image_id : images_sequence) {
        num_rows += images.at(image_id).num_image_tokens;
    }
    const auto num_placeholders = static_cast<size_t>(std::count(first_id, last_id, m_image_token_id));
    OPENVINO_ASSERT(num_placeholders == num_rows,
                    "The prompt has ",
                    num_placeholders,
                    " image placeholders, but its images have ",
                    num_rows,
                    " embeddings");

    CircularBufferQueueElementGuard<EmbeddingsRequest> embeddings_request_guard(m_embedding->get_request_queue().get());
    const ov::Tensor text_embeds = get_text_embedding(embeddings_request_guard.get(), input_ids, metrics);
    // text_embeds belongs to the infer request, which another thread may take once the guard is gone.
    ov::Tensor inputs_embeds(text_embeds.get_element_type(), text_embeds.get_shape());  // [1, tokens, hidden size]
    text_embeds.copy_to(inputs_embeds);

    const size_t hidden_size = inputs_embeds.get_shape().at(2);
    const int64_t* placeholder = first_id;
    for (size_t image_id : images_sequence) {
        const EncodedImage& image = images.at(image_id);
        OPENVINO_ASSERT(image.resized_source.get_shape().at(2) == hidden_size,
                        "Image and text embeddings differ in width");
        const float* features = image.resized_source.data<const float>();
        for (size_t row = 0; row < image.num_image_tokens; ++row, ++placeholder) {
            placeholder = std::find(placeholder, last_id, m_image_token_id);
            float* target = inputs_embeds.data<float>() + (placeholder - first_id) * hidden_size;
            std::copy_n(features + row * hidden_size, hidden_size, target);
        }
    }
    return inputs_embeds;
}

}  // namespace ov::genai

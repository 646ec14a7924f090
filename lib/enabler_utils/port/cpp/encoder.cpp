// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/views/encoder.hpp"

#include <set>

#include "utils.hpp"

namespace ov::genai {

namespace {

using Tensors = std::map<std::string, ov::Tensor>;

const std::string FIRST_PART = "vision_embeddings";
constexpr float ASSUMED_FPS = 24;  // as in transformers

template <typename Visit>
void with_values(const ov::Tensor& tensor, Visit visit) {
    void* data = const_cast<void*>(tensor.data());
    switch (tensor.get_element_type()) {
    case ov::element::f64:
        return visit(static_cast<double*>(data));
    case ov::element::f32:
        return visit(static_cast<float*>(data));
    case ov::element::i64:
        return visit(static_cast<int64_t*>(data));
    case ov::element::i32:
        return visit(static_cast<int32_t*>(data));
    case ov::element::u8:
        return visit(static_cast<uint8_t*>(data));
    case ov::element::boolean:
        return visit(static_cast<bool*>(data));
    default:
        OPENVINO_THROW("Unsupported type of a vision input: ", tensor.get_element_type());
    }
}

ov::Tensor cast(const ov::Tensor& tensor, ov::element::Type type) {
    if (tensor.get_element_type() == type) {
        return tensor;
    }
    ov::Tensor result(type, tensor.get_shape());
    with_values(tensor, [&](const auto* source) {
        with_values(result, [&](auto* target) {
            std::transform(source, source + tensor.get_size(), target, [](auto value) {
                return static_cast<std::decay_t<decltype(*target)>>(value);
            });
        });
    });
    return result;
}

ov::Tensor copy_of(const ov::Tensor& tensor) {
    ov::Tensor copy(tensor.get_element_type(), tensor.get_shape());
    if (tensor.get_size() > 0) {  // copy_to crashes on an empty one, which a tiny image can give
        tensor.copy_to(copy);
    }
    return copy;
}

ov::Tensor frame_of(const ov::Tensor& frames, size_t index) {
    const ov::Shape shape = frames.get_shape();
    OPENVINO_ASSERT(
        shape.size() == 4 && shape[3] == 3 && frames.get_size() > 0 && frames.get_element_type() == ov::element::u8,
        "Expected u8 RGB pixels, got ",
        frames.get_element_type(),
        " ",
        shape);
    OPENVINO_ASSERT(index < shape[0], "Frame index ", index, " out of range [0, ", shape[0], ")");
    uint8_t* data = const_cast<uint8_t*>(frames.data<const uint8_t>());
    return ov::Tensor(ov::element::u8, {shape[1], shape[2], 3}, data + index * shape[1] * shape[2] * 3);
}

Tensors tensors_of(const views::Inputs& inputs, const std::vector<ov::Tensor>& frames, const views::Shown& shown) {
    Tensors tensors;
    for (const auto& [name, make] : inputs) {
        tensors[name] = make(frames, shown);
    }
    return tensors;
}

// Views are stacked on the first axis, or else packed along one, each as long as its grid has patches.
std::vector<Tensors> by_view(const Tensors& inputs) {
    std::vector<size_t> shares(inputs.begin()->second.get_shape().at(0), 1);
    for (const auto& [name, tensor] : inputs) {
        const ov::Shape shape = tensor.get_shape();
        if (tensor.get_element_type() == ov::element::f64 && shape.size() == 2 && (shape[1] == 2 || shape[1] == 3)) {
            shares.assign(shape[0], 1);
            for (size_t at = 0; at < tensor.get_size(); ++at) {
                shares[at / shape[1]] *= static_cast<size_t>(tensor.data<const double>()[at]);
            }
            break;
        }
    }
    const size_t total = std::accumulate(shares.begin(), shares.end(), size_t{0});
    std::vector<Tensors> calls(shares.size());
    for (const auto& [name, tensor] : inputs) {
        const ov::Shape shape = tensor.get_shape();
        const bool is_stacked = shape.at(0) == shares.size();
        const auto longest = std::max_element(shape.begin(), shape.end(), [&](size_t a, size_t b) {
            return a * (a % total == 0) < b * (b % total == 0);
        });
        const size_t axis = is_stacked ? 0 : longest - shape.begin();
        OPENVINO_ASSERT(is_stacked || shape[axis] % total == 0, name, " cannot be cut into views: ", shape);
        ov::Coordinate begin(shape.size(), 0), end(shape);
        for (size_t view = 0; view < shares.size(); ++view) {
            end[axis] = begin[axis] + (is_stacked ? 1 : shape[axis] / total * shares[view]);
            calls[view][name] = copy_of(ov::Tensor(tensor, begin, end));
            begin[axis] = end[axis];
        }
    }
    return calls;
}

ov::Tensor rows_of(const std::vector<ov::Tensor>& outputs) {
    std::vector<float> values;
    for (const ov::Tensor& output : outputs) {
        values.insert(values.end(), output.data<const float>(), output.data<const float>() + output.get_size());
    }
    OPENVINO_ASSERT(!values.empty(), "The vision model gave no embeddings");
    const size_t width = outputs.back().get_shape().back();
    return copy_of(ov::Tensor(ov::element::f32, {values.size() / width, width}, values.data()));
}

ov::Tensor gathered(const ov::Tensor& data, const views::Rows& rows, const views::Shown& shown) {
    const auto order = rows.order(shown);
    const size_t width = data.get_shape().back(), joined = order.at(0).size();
    std::vector<float> source(data.data<const float>(), data.data<const float>() + data.get_size());
    for (double value : rows.filler) {  // it is the last row, and a negative index counts from the end
        source.push_back(static_cast<float>(value));
    }
    const int64_t count = source.size() / width;
    const bool filler_fits = rows.filler.empty() || rows.filler.size() == width;
    ov::Tensor result(ov::element::f32, {order.size(), width * joined});
    float* target = result.data<float>();
    for (const std::vector<int64_t>& olds : order) {
        for (int64_t old : olds) {
            OPENVINO_ASSERT(olds.size() == joined && filler_fits && -count <= old && old < count,
                            "The vision model gave ",
                            data.get_size() / width,
                            " rows of ",
                            width,
                            " features, which the model's settings do not fit");
        }
        for (size_t feature = 0; feature < width; ++feature) {
            for (int64_t old : olds) {
                *target++ = source[(old < 0 ? old + count : old) * width + feature];
            }
        }
    }
    return result;
}

views::Shown shown_of(ImageSize size, size_t tokens) {
    views::Shown shown;
    shown.picture.height = size.height;
    shown.picture.width = size.width;
    shown.tokens = tokens;
    return shown;
}

}  // namespace

ProcessorConfig views::processor_config(const ModelSettings& files,
                                        const std::map<std::string, nlohmann::json>& defaults) {
    nlohmann::json found = nlohmann::json::object();
    for (const auto& [key, fallback] : defaults) {
        const nlohmann::json value = files.find({key}, fallback);
        const bool is_usable = value.is_array() ? value.size() == 3 : value.is_number() && value >= 0;
        OPENVINO_ASSERT(is_usable, "The model's setting ", key, " cannot be ", value.dump());
        found[nlohmann::json::json_pointer("/" + python::replace(key, ".", "/"))] = value;
    }
    return ProcessorConfig(found);
}

// The base class is not asked to load anything: it needs a preprocessor_config.json, and throws on some of its values.
VisionEncoderViews::VisionEncoderViews(views::Description model,
                                       const Source& source,
                                       const std::string& device,
                                       const ov::AnyMap& properties)
    : m_model(std::move(model)) {
    std::set<std::string> parts;
    for (const views::Medium& medium : {m_model.image, m_model.video.value_or(m_model.image)}) {
        if (!medium.inputs.empty()) {
            parts.insert(FIRST_PART);
        }
        for (const auto& link : medium.then) {
            if (const auto* part = std::get_if<views::Part>(&link)) {
                parts.insert(part->name);
            }
        }
    }
    for (const std::string& part : parts) {
        const ov::AnyMap own = utils::get_model_properties(properties, part, device);
        ov::CompiledModel compiled;
        if (const auto* model_dir = std::get_if<std::filesystem::path>(&source)) {
            compiled =
                utils::singleton_core().compile_model(*model_dir / ("openvino_" + part + "_model.xml"), device, own);
        } else {
            const auto& [text, weights] = utils::get_model_weights_pair(*std::get<const ModelsMap*>(source), part);
            compiled = utils::singleton_core().compile_model(text, weights, device, own);
        }
        utils::print_compiled_model_properties(compiled, ("VLM " + part + " model").c_str());
        m_queues[part] = std::make_unique<CircularBufferQueue<ov::InferRequest>>(
            compiled.get_property(ov::optimal_number_of_infer_requests),
            [&compiled] {
                return compiled.create_infer_request();
            });
    }
}

ov::Tensor VisionEncoderViews::infer(const std::string& part, const Tensors& inputs) {
    CircularBufferQueueElementGuard<ov::InferRequest> infer_request_guard(m_queues.at(part).get());
    ov::InferRequest& request = infer_request_guard.get();
    const ov::CompiledModel compiled = request.get_compiled_model();
    for (const auto& port : compiled.inputs()) {
        const auto found = std::find_if(inputs.begin(), inputs.end(), [&](const auto& input) {
            return port.get_names().count(input.first) > 0;
        });
        OPENVINO_ASSERT(found != inputs.end(), "Unsupported input of the ", part, " model: ", port.get_any_name());
        if (found->second && found->second.get_size() > 0) {
            request.set_tensor(port, cast(found->second, port.get_element_type()));
        } else {  // this image has no such views
            ov::Shape empty = port.get_partial_shape().get_min_shape();
            empty.at(0) = 0;
            request.set_tensor(port, ov::Tensor(port.get_element_type(), empty));
        }
    }
    request.infer();
    return copy_of(request.get_output_tensor(0));
}

ov::Tensor VisionEncoderViews::embed(const views::Medium& medium,
                                     const std::vector<ov::Tensor>& frames,
                                     const views::Shown& shown) {
    std::vector<ov::Tensor> groups;
    for (int64_t first : python::range(0, python::len(frames), medium.frames_per_call)) {
        const Tensors inputs =
            tensors_of(medium.inputs, python::slice(frames, first, first + medium.frames_per_call), shown);
        std::vector<ov::Tensor> outputs;
        for (const Tensors& call : m_model.one_call_per_view ? by_view(inputs) : std::vector{inputs}) {
            outputs.push_back(infer(FIRST_PART, call));
        }
        ov::Tensor data = outputs.size() == 1 ? outputs[0] : rows_of(outputs);
        for (const auto& link : medium.then) {
            if (const auto* part = std::get_if<views::Part>(&link)) {
                Tensors further = tensors_of(part->inputs, {}, shown);
                further[part->takes] = data;
                data = infer(part->name, further);
            } else {
                data = gathered(data, std::get<views::Rows>(link), shown);
            }
        }
        groups.push_back(data);
    }
    ov::Tensor rows = rows_of(groups);
    rows.set_shape({1, rows.get_shape()[0], rows.get_shape()[1]});
    return rows;
}

EncodedImage VisionEncoderViews::encode(const ov::Tensor& image, const ov::AnyMap&) {
    const ov::Tensor frame = frame_of(image, 0);
    EncodedImage encoded;
    encoded.original_image_size = {frame.get_shape()[0], frame.get_shape()[1]};
    try {
        encoded.resized_source = embed(m_model.image, {frame}, shown_as(encoded));
    } catch (const std::invalid_argument& reason) {
        OPENVINO_THROW("An image of shape ", frame.get_shape(), " is refused: ", reason.what());
    }
    encoded.num_image_tokens = encoded.resized_source.get_shape()[1];
    return encoded;
}

EncodedVideo VisionEncoderViews::encode_video(const ov::Tensor& video, const VideoMetadata& metadata) {
    OPENVINO_ASSERT(m_model.video, "The current model does not support 'video' input, please use 'images' instead.");
    const ov::Shape size = frame_of(video, 0).get_shape();
    EncodedVideo encoded{};
    encoded.resized_source_size = {size[0], size[1]};
    encoded.frame_num = video.get_shape()[0];
    encoded.metadata = metadata;
    encoded.metadata.fps = metadata.fps > 0 ? metadata.fps : ASSUMED_FPS;
    try {
        if (metadata.frames_indices.empty()) {
            const views::Shown whole = shown_as(encoded);
            const auto sampled = m_model.video->sample ? m_model.video->sample(whole) : python::range(whole.length);
            encoded.metadata.frames_indices.assign(sampled.begin(), sampled.end());
        }
        std::vector<ov::Tensor> frames;
        for (size_t index : encoded.metadata.frames_indices) {
            frames.push_back(frame_of(video, index));
        }
        encoded.video_features = embed(*m_model.video, frames, shown_as(encoded));
    } catch (const std::invalid_argument& reason) {
        OPENVINO_THROW("A video of shape ", video.get_shape(), " is refused: ", reason.what());
    }
    encoded.num_video_tokens = encoded.video_features.get_shape()[1];
    return encoded;
}

views::Shown VisionEncoderViews::shown_as(const EncodedImage& image) {
    return shown_of(image.original_image_size, image.num_image_tokens);
}

views::Shown VisionEncoderViews::shown_as(const EncodedVideo& video) {
    views::Shown shown = shown_of(video.resized_source_size, video.num_video_tokens);
    shown.length = video.frame_num;
    // As a float, 0.1 is slightly more, which would move a timestamp of 10 s to 9.99 s.
    const double rounded = std::round(video.metadata.fps * 1e4) / 1e4;
    shown.fps = static_cast<float>(rounded) == video.metadata.fps ? rounded : video.metadata.fps;
    shown.frames.assign(video.metadata.frames_indices.begin(), video.metadata.frames_indices.end());
    return shown;
}

}  // namespace ov::genai

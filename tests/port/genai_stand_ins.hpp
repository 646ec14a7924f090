// The names of GenAI that views/encoder.cpp uses, so that it compiles and runs on OpenVINO alone.

#pragma once

#include "openvino/runtime/core.hpp"

namespace ov::genai {

using ModelsMap = std::map<std::string, std::pair<std::string, ov::Tensor>>;

struct ProcessorConfig {
    explicit ProcessorConfig(const nlohmann::json&) {}
};

struct ImageSize {
    size_t height = 0, width = 0;
};

struct VideoMetadata {
    float fps = 0;
    std::vector<size_t> frames_indices;
};

struct EncodedImage {
    ov::Tensor resized_source;
    ImageSize original_image_size;
    size_t num_image_tokens = 0;
};

struct EncodedVideo {
    ov::Tensor video_features;
    ImageSize resized_source_size;
    size_t num_video_tokens = 0, frame_num = 0;
    VideoMetadata metadata;
};

struct VisionEncoder {
    virtual ~VisionEncoder() = default;
    virtual EncodedImage encode(const ov::Tensor&, const ov::AnyMap&) = 0;
};

template <typename T>
struct CircularBufferQueue {
    CircularBufferQueue(size_t, std::function<T()> make) : only(make()) {}
    T only;
};

template <typename T>
struct CircularBufferQueueElementGuard {
    explicit CircularBufferQueueElementGuard(CircularBufferQueue<T>* given) : queue(given) {}
    T& get() {
        return queue->only;
    }
    CircularBufferQueue<T>* queue;
};

namespace utils {

inline ov::Core& singleton_core() {
    static ov::Core core;
    return core;
}

inline ov::AnyMap get_model_properties(const ov::AnyMap& properties, const std::string&, const std::string&) {
    return properties;
}

inline const ModelsMap::mapped_type& get_model_weights_pair(const ModelsMap& models, const std::string& name) {
    return models.at(name);
}

inline void print_compiled_model_properties(const ov::CompiledModel&, const char*) {}

}  // namespace utils

}  // namespace ov::genai

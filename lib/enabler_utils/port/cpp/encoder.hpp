// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "visual_language/views/description.hpp"
#include "visual_language/vision_encoder.hpp"

namespace ov::genai {

namespace views {

/// @brief Holds these settings of the image processor, and none of the others, which mean other things to other models.
/// @param defaults By key, what transformers assumes where the files are silent. Null for a setting that must be given.
ProcessorConfig processor_config(const ModelSettings& files, const std::map<std::string, nlohmann::json>& defaults);

}  // namespace views

/// @brief Encodes images and videos as a family's description says.
class VisionEncoderViews : public VisionEncoder {
public:
    /// @return resized_source is [1, tokens, hidden size].
    EncodedImage encode(const ov::Tensor& image, const ov::AnyMap& config_map) override;

    /// @param video u8 [frames, height, width, 3].
    virtual EncodedVideo encode_video(const ov::Tensor& video, const VideoMetadata& metadata);

    const views::Description& get_description() const {
        return m_model;
    }

    static views::Shown shown_as(const EncodedImage& image);
    static views::Shown shown_as(const EncodedVideo& video);

protected:
    using Source = std::variant<std::filesystem::path, const ModelsMap*>;
    using Tensors = std::map<std::string, ov::Tensor>;

    VisionEncoderViews(views::Description model,
                       const Source& source,
                       const std::string& device,
                       const ov::AnyMap& properties);

    /// @brief The first output of a vision model.
    ov::Tensor infer(const std::string& part, const Tensors& inputs);

    views::Description m_model;

private:
    /// @return [1, tokens, hidden size].
    ov::Tensor embed(const views::Medium& medium, const std::vector<ov::Tensor>& frames, const views::Shown& shown);

    std::map<std::string, std::unique_ptr<CircularBufferQueue<ov::InferRequest>>> m_queues;
};

/// @brief The constructors that VisionEncoder::create calls, for the family that `describe` gives.
template <views::Description (*describe)(const views::ModelSettings&)>
class VisionEncoderOf : public VisionEncoderViews {
public:
    VisionEncoderOf(const std::filesystem::path& model_dir, const std::string& device, const ov::AnyMap& properties)
        : VisionEncoderViews(describe(views::ModelSettings(model_dir)), model_dir, device, properties) {}

    VisionEncoderOf(const ModelsMap& models_map,
                    const std::filesystem::path& config_dir,
                    const std::string& device,
                    const ov::AnyMap& properties)
        : VisionEncoderViews(describe(views::ModelSettings(config_dir)), &models_map, device, properties) {}
};

}  // namespace ov::genai

// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include <functional>

#include "openvino/runtime/tensor.hpp"
#include "visual_language/views/rules.hpp"

namespace ov::genai::views {

/// @brief A function of an image or a video, under the settings of one model.
template <typename Result>
using Of = std::function<Result(const Shown&)>;

enum class Resizing {
    PILLOW,       // in 8 bits: each of the two passes rounds, and the shape decides their order
    WIDTH_FIRST,  // as torchvision does it, with weights of 16 bits
    FLOAT,        // with no rounding or clipping
    ALIASED,      // with no antialiasing, rounded once
};

/// @brief A vision input that holds the pixels of views.
struct Pixels {
    Of<std::vector<View>> views;
    /// The axes, with those in brackets merged. A view is cut into `row` and `column` tokens of `merge_row` and
    /// `merge_column` patches of `y` and `x` pixels. Without a patch size, y and x span the whole view.
    std::string layout = "view channel y x";
    int64_t patch = 0;
    int64_t merge = 1;
    int64_t frames = 1;  // the length of the axis `frame`, which the last frame fills
    double rescale = 1;
    std::vector<double> mean = {0, 0, 0};
    std::vector<double> deviation = {1, 1, 1};
    bool rescales = true;
    bool normalizes = true;
    bool bfloat16 = false;  // every step of the normalization rounds to it
    Resizing resizing = Resizing::PILLOW;
    bool blank_padding = false;  // padding is zero after the normalization
    bool mask = false;           // 1 for the image and 0 for padding, in one channel
    Of<int64_t> slots;           // the length to which zeros fill slot_axis
    size_t slot_axis = 0;

    /// @param images u8 [height, width, 3] each: one image, or the frames of one group.
    /// @return f32, or no tensor if there is no view.
    ov::Tensor operator()(const std::vector<ov::Tensor>& images, const Shown& shown) const;
};

}  // namespace ov::genai::views

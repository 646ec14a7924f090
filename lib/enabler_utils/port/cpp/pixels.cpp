// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/views/pixels.hpp"

#include <array>
#include <cstring>
#include <map>
#include <regex>

#include "openvino/core/parallel.hpp"

namespace ov::genai::views {

namespace {

// Pillow's numbers for its filters.
enum Filter { NEAREST = 0, LANCZOS = 1, BILINEAR = 2, BICUBIC = 3 };

constexpr int PILLOW_BITS = 22;  // of the fraction of its weights for 8-bit images

// The source pixels of one resized pixel, along one axis.
struct Taps {
    size_t first = 0;
    std::vector<double> weights;
    std::vector<int32_t> fixed;  // the weights, times two to the power of `bits`
    int bits = PILLOW_BITS;
};

double weight_at(double distance, int64_t filter, double cubic) {
    const double x = std::abs(distance), angle = 3.14159265358979323846 * x;
    if (filter == LANCZOS) {
        return x == 0 ? 1 : x < 3 ? std::sin(angle) / angle * (std::sin(angle / 3) / (angle / 3)) : 0;
    }
    if (filter == BICUBIC) {
        return x < 1 ? ((cubic + 2) * x - (cubic + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * cubic : 0;
    }
    return std::max(1 - x, 0.0);
}

// torchvision takes as many bits as keep the largest weight within an int16.
void fix_weights(std::vector<Taps>& all, Resizing how) {
    double largest = 0;
    for (const Taps& taps : all) {
        largest = std::max(largest, *std::max_element(taps.weights.begin(), taps.weights.end()));
    }
    int bits = how == Resizing::WIDTH_FIRST ? 0 : PILLOW_BITS;
    while (bits < PILLOW_BITS && std::lround(largest * (2 << bits)) <= std::numeric_limits<int16_t>::max()) {
        ++bits;
    }
    for (Taps& taps : all) {
        taps.bits = bits;
        for (double weight : taps.weights) {
            taps.fixed.push_back(static_cast<int32_t>(std::lround(weight * (1 << bits))));
        }
    }
}

std::vector<Taps> taps_for(int64_t from, int64_t to, int64_t filter, Resizing how) {
    const bool is_aliased = how == Resizing::ALIASED;
    OPENVINO_ASSERT(NEAREST <= filter && filter <= BICUBIC, "Unsupported resample ", filter, ". Expected 0 to 3");
    const double scale = static_cast<double>(from) / to, stretch = is_aliased ? 1 : std::max(scale, 1.0);
    const double support = (filter == LANCZOS ? 3 : filter == BICUBIC ? 2 : 1) * stretch;
    std::vector<Taps> all(to);
    double nearest = scale / 2;
    for (int64_t index = 0; index < to; ++index, nearest += scale) {
        Taps& taps = all[index];
        const double centre =
            is_aliased ? static_cast<float>((index + 0.5) * scale - 0.5) + 0.5 : (index + 0.5) * scale;
        const int64_t begin = python::floor(centre - support + 0.5), end = python::floor(centre + support + 0.5);
        taps.first = filter == NEAREST ? std::min(python::trunc(nearest), from - 1) : std::max<int64_t>(begin, 0);
        taps.weights.resize(filter == NEAREST ? 1 : std::min(end, from) - taps.first, filter == NEAREST);
        for (int64_t at = begin; at < end && filter != NEAREST; ++at) {
            // At the border Pillow leaves pixels out, and PyTorch without antialiasing repeats the last one.
            if (const int64_t inside = std::clamp<int64_t>(at, 0, from - 1); inside == at || is_aliased) {
                const double distance = (at - centre + 0.5) * (1 / stretch);
                taps.weights[inside - taps.first] += weight_at(distance, filter, is_aliased ? -0.75 : -0.5);
            }
        }
        const double total = python::sum(taps.weights);
        for (double& weight : taps.weights) {
            weight /= total;
        }
    }
    fix_weights(all, how);
    return all;
}

// One resized line, from source lines that lie `stride` apart. Whole lines are summed, which compilers vectorize.
template <typename Level>
void blend(const Level* source, size_t stride, const Taps& taps, size_t length, Level* target) {
    constexpr bool is_fixed = std::is_integral_v<Level>;
    constexpr size_t chunk = 192;
    const int bits = taps.bits;
    std::conditional_t<is_fixed, int32_t, double> sums[chunk];
    for (size_t start = 0; start < length; start += chunk) {
        const size_t count = std::min(chunk, length - start);
        std::fill_n(sums, count, is_fixed ? 1 << (bits - 1) : 0);
        for (size_t tap = 0; tap < taps.weights.size(); ++tap) {
            const Level* line = source + (taps.first + tap) * stride + start;
            const std::decay_t<decltype(*sums)> weight = is_fixed ? taps.fixed[tap] : taps.weights[tap];
            for (size_t at = 0; at < count; ++at) {
                sums[at] += line[at] * weight;
            }
        }
        for (size_t at = 0; at < count; ++at) {
            if constexpr (is_fixed) {
                target[start + at] = static_cast<Level>(std::clamp(sums[at] >> bits, 0, 255));
            } else {
                target[start + at] = static_cast<Level>(sums[at]);
            }
        }
    }
}

template <typename Level>
ov::Tensor with_height(const ov::Tensor& image, const std::vector<Taps>& taps) {
    const size_t line = image.get_shape()[1] * 3;
    ov::Tensor result(image.get_element_type(), {taps.size(), line / 3, 3});
    const Level* source = image.data<const Level>();
    Level* target = result.data<Level>();
    ov::parallel_for(taps.size(), [&](size_t y) {
        blend(source, line, taps[y], line, target + y * line);
    });
    return result;
}

// A band of lines is turned on its side, so that the same sums serve both directions.
template <typename Level>
ov::Tensor with_width(const ov::Tensor& image, const std::vector<Taps>& taps) {
    constexpr size_t band = 32;
    const size_t height = image.get_shape()[0], line = image.get_shape()[1] * 3, new_line = taps.size() * 3;
    ov::Tensor result(image.get_element_type(), {height, taps.size(), 3});
    const Level* source = image.data<const Level>();
    Level* target = result.data<Level>();
    ov::parallel_for((height + band - 1) / band, [&](size_t index) {
        const size_t top = index * band, count = std::min(band, height - top);
        std::vector<Level> turned(line * band);
        for (size_t at = 0; at < line; at += 3) {
            for (size_t y = 0; y < count; ++y) {
                std::memcpy(&turned[at * band + y * 3], source + (top + y) * line + at, 3 * sizeof(Level));
            }
        }
        Level column[3 * band];
        for (size_t x = 0; x < taps.size(); ++x) {
            blend(turned.data(), 3 * band, taps[x], 3 * band, column);
            for (size_t y = 0; y < count; ++y) {
                std::memcpy(target + (top + y) * new_line + x * 3, column + y * 3, 3 * sizeof(Level));
            }
        }
    });
    return result;
}

template <typename Level>
ov::Tensor scaled(ov::Tensor image, const Step& step, Resizing how) {
    const int64_t height = image.get_shape()[0], width = image.get_shape()[1];
    const auto taps = [&](int64_t from, int64_t to) {
        return taps_for(from, to, *step.resample, how);
    };
    // Pillow starts with the height where that shrinks far more.
    const bool is_height_first = (how == Resizing::PILLOW || how == Resizing::FLOAT) &&
                                 height - step.height > std::max<int64_t>(0, 2 * (width - step.width));
    if (is_height_first) {
        image = with_height<Level>(image, taps(height, step.height));
    }
    if (width != step.width) {
        image = with_width<Level>(image, taps(width, step.width));
    }
    return is_height_first || height == step.height ? image : with_height<Level>(image, taps(height, step.height));
}

ov::Tensor as_float(const ov::Tensor& image) {
    if (image.get_element_type() == ov::element::f32) {
        return image;
    }
    ov::Tensor levels(ov::element::f32, image.get_shape());
    std::copy_n(image.data<const uint8_t>(), image.get_size(), levels.data<float>());
    return levels;
}

ov::Tensor resized(const ov::Tensor& image, const Step& step, Resizing how) {
    if (how == Resizing::PILLOW || how == Resizing::WIDTH_FIRST) {
        return scaled<uint8_t>(image, step, how);
    }
    const ov::Tensor levels = scaled<float>(as_float(image), step, how);
    if (how == Resizing::FLOAT) {
        return levels;
    }
    ov::Tensor rounded(ov::element::u8, levels.get_shape());
    std::transform(levels.data<const float>(),
                   levels.data<const float>() + levels.get_size(),
                   rounded.data<uint8_t>(),
                   [](float level) {
                       return static_cast<uint8_t>(std::clamp(std::nearbyint(level), 0.0f, 255.0f));
                   });
    return rounded;
}

template <typename Level>
ov::Tensor window(const ov::Tensor& image, const Step& step) {
    const int64_t height = image.get_shape()[0], width = image.get_shape()[1];
    const auto [red, green, blue] = step.fill;
    const Level fill[] = {static_cast<Level>(red), static_cast<Level>(green), static_cast<Level>(blue)};
    ov::Tensor result(image.get_element_type(), {static_cast<size_t>(step.height), static_cast<size_t>(step.width), 3});
    const int64_t begin = std::clamp<int64_t>(-step.left, 0, step.width);
    const int64_t end = std::clamp(width - step.left, begin, step.width);
    const Level* source = image.data<const Level>();
    Level* target = result.data<Level>();
    for (int64_t y = step.top; y < step.top + step.height; ++y) {
        for (int64_t x = 0; x < step.width;) {
            const bool is_inside = 0 <= y && y < height && x == begin && begin < end;
            const int64_t count = is_inside ? end - begin : 1;
            target = std::copy_n(is_inside ? source + (y * width + step.left + x) * 3 : fill, count * 3, target);
            x += count;
        }
    }
    return result;
}

// Views that start with the same steps share the work.
std::vector<ov::Tensor> rendered(const std::vector<View>& views, const ov::Tensor& image, Resizing how) {
    std::map<std::vector<int64_t>, ov::Tensor> done;
    std::vector<ov::Tensor> results;
    for (const View& view : views) {
        ov::Tensor current = image;
        std::vector<int64_t> path;
        for (const Step& step : view.steps) {
            OPENVINO_ASSERT(step.height > 0 && step.width > 0, "A view of the image is empty");
            const auto [red, green, blue] = step.fill;
            path.insert(path.end(),
                        {step.height, step.width, step.resample.value_or(-1), step.top, step.left, red, green, blue});
            ov::Tensor& next = done[path];
            if (!next && step.resample) {
                next = resized(current, step, how);
            } else if (!next) {
                const bool is_float =
                    current.get_element_type() == ov::element::f32 || std::min({red, green, blue}) < 0;
                next = is_float ? window<float>(as_float(current), step) : window<uint8_t>(current, step);
            }
            current = next;
        }
        const ov::Shape size{static_cast<size_t>(view.height), static_cast<size_t>(view.width), 3};
        OPENVINO_ASSERT(current.get_shape() == size, "A view's steps do not lead to its size");
        results.push_back(current);
    }
    return results;
}

// The part of a view that shows the image, and no padding that was added since the last resize.
struct Covered {
    int64_t top, left, bottom, right;

    Covered(const View& view, const View& picture) : top(0), left(0), bottom(picture.height), right(picture.width) {
        for (const Step& step : view.steps) {
            top = step.resample ? 0 : std::max<int64_t>(top - step.top, 0);
            left = step.resample ? 0 : std::max<int64_t>(left - step.left, 0);
            bottom = step.resample ? step.height : std::min(bottom - step.top, step.height);
            right = step.resample ? step.width : std::min(right - step.left, step.width);
        }
    }
};

// The nearest bf16, with ties to even.
float to_bfloat16(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
    std::memcpy(&value, &bits, sizeof(bits));
    return value;
}

float normalized(double level, size_t channel, const Pixels& pixels) {
    const auto rounded = [&](double value) {
        return pixels.bfloat16 ? to_bfloat16(static_cast<float>(value)) : static_cast<float>(value);
    };
    const float value = rounded(pixels.rescales ? level * pixels.rescale : level);
    if (!pixels.normalizes) {
        return value;
    }
    return rounded(rounded(value - rounded(pixels.mean[channel])) / rounded(pixels.deviation[channel]));
}

using Axes = std::map<std::string, size_t>;
using Groups = std::vector<std::vector<std::string>>;

Groups groups_of(const std::string& layout) {
    Groups groups;
    bool is_open = false;
    const std::regex token("[()]|\\w+");
    for (std::sregex_iterator found(layout.begin(), layout.end(), token), end; found != end; ++found) {
        groups.resize(groups.size() + !is_open);
        if (found->str() == "(" || found->str() == ")") {
            is_open = !is_open;
        } else {
            groups.back().push_back(found->str());
        }
    }
    return groups;
}

Axes lengths_of(const View& view, const Pixels& pixels) {
    const size_t height = view.height, width = view.width, merge = pixels.merge;
    const size_t y = pixels.patch ? pixels.patch : height, x = pixels.patch ? pixels.patch : width;
    OPENVINO_ASSERT(merge > 0 && height % (y * merge) == 0 && width % (x * merge) == 0,
                    "A view of ",
                    width,
                    "x",
                    height,
                    " pixels cannot be cut into whole patches");
    return {{"1", 1},
            {"view", 1},
            {"frame", static_cast<size_t>(pixels.frames)},
            {"channel", pixels.mask ? 1 : 3},
            {"row", height / y / merge},
            {"merge_row", merge},
            {"y", y},
            {"column", width / x / merge},
            {"merge_column", merge},
            {"x", x}};
}

// Where each line, or each column, of a view lies in the tensor.
std::vector<size_t> offsets_along(const Axes& lengths, Axes& strides, std::array<std::string, 3> axes) {
    std::vector<size_t> offsets;
    for (size_t token = 0; token < lengths.at(axes[0]); ++token) {
        for (size_t patch = 0; patch < lengths.at(axes[1]); ++patch) {
            for (size_t pixel = 0; pixel < lengths.at(axes[2]); ++pixel) {
                offsets.push_back(token * strides[axes[0]] + patch * strides[axes[1]] + pixel * strides[axes[2]]);
            }
        }
    }
    return offsets;
}

void write_frame(const ov::Tensor& frame,
                 const Pixels& pixels,
                 const Covered& covered,
                 const Axes& lengths,
                 Axes strides,
                 float* target) {
    const std::vector<size_t> lines = offsets_along(lengths, strides, {"row", "merge_row", "y"});
    const std::vector<size_t> columns = offsets_along(lengths, strides, {"column", "merge_column", "x"});
    const bool skips_padding = pixels.mask || pixels.blank_padding;
    const int64_t width = columns.size(), left = skips_padding ? covered.left : 0,
                  right = skips_padding ? covered.right : width;
    const uint8_t* bytes = frame && frame.get_element_type() == ov::element::u8 ? frame.data<const uint8_t>() : nullptr;
    const float* reals = frame && !bytes ? frame.data<const float>() : nullptr;
    const size_t channels = lengths.at("channel"), channel_stride = strides["channel"];
    float table[3][256];
    for (size_t at = 0; at < 3 * 256; ++at) {
        table[at / 256][at % 256] = normalized(static_cast<double>(at % 256), at / 256, pixels);
    }
    ov::parallel_for(python::len(lines), [&](int64_t y) {
        for (size_t channel = 0; channel < channels && (!skips_padding || (covered.top <= y && y < covered.bottom));
             ++channel) {
            float* line = target + channel * channel_stride + lines[y];
            for (int64_t x = left; x < right; ++x) {
                const size_t at = (y * width + x) * 3 + channel;
                line[columns[x]] = bytes   ? table[channel][bytes[at]]
                                   : reals ? normalized(reals[at], channel, pixels)
                                           : 1;
            }
        }
    });
}

}  // namespace

ov::Tensor Pixels::operator()(const std::vector<ov::Tensor>& images, const Shown& shown) const {
    const std::vector<View> all = views(shown);
    if (all.empty()) {
        return {};
    }
    OPENVINO_ASSERT(mean.size() == 3 && deviation.size() == 3, "image_mean and image_std need a value for each colour");
    const Groups groups = groups_of(layout);
    size_t joined = 0;  // the axis along which views follow each other
    for (size_t axis = 0; axis < groups.size(); ++axis) {
        joined = python::contains(groups[axis], "view") ? axis : joined;
    }

    const size_t least = slots ? slots(shown) : 0;
    ov::Shape shape;
    std::vector<size_t> starts;
    for (const View& view : all) {
        const Axes lengths = lengths_of(view, *this);
        ov::Shape piece(groups.size(), 1);
        for (size_t axis = 0; axis < groups.size(); ++axis) {
            for (const std::string& name : groups[axis]) {
                piece[axis] *= lengths.at(name);
            }
        }
        OPENVINO_ASSERT(ov::shape_size(piece) == view.height * view.width * frames * lengths.at("channel"),
                        "The layout '",
                        layout,
                        "' lacks an axis");
        piece.at(slot_axis) = std::max(piece.at(slot_axis), slot_axis == joined ? 0 : least);
        starts.push_back(shape.empty() ? 0 : shape[joined]);
        piece[joined] += starts.back();
        shape = shape.empty() ? piece : shape;
        shape[joined] = piece[joined];
        OPENVINO_ASSERT(shape == piece, "Views of different sizes cannot be stacked");
    }
    shape[slot_axis] = std::max(shape[slot_axis], least);

    ov::Tensor result(ov::element::f32, shape);
    if (least > 0 || mask || blank_padding) {
        std::fill_n(result.data<float>(), result.get_size(), 0.0f);
    }
    const auto axis_strides = ov::row_major_strides(shape);
    std::vector<ov::Tensor> frame_views(all.size());
    for (size_t frame = 0; frame < static_cast<size_t>(frames); ++frame) {
        if (frame < images.size() && !mask) {
            frame_views = rendered(all, images[frame], resizing);
        }
        for (size_t index = 0; index < all.size(); ++index) {
            const Axes lengths = lengths_of(all[index], *this);
            Axes strides;
            for (size_t axis = 0; axis < groups.size(); ++axis) {
                size_t stride = axis_strides[axis];
                for (const std::string& name : python::reversed(groups[axis])) {
                    strides[name] = std::exchange(stride, stride * lengths.at(name));
                }
            }
            float* target = result.data<float>() + starts[index] * axis_strides[joined] + frame * strides["frame"];
            write_frame(frame_views[index], *this, Covered(all[index], shown.picture), lengths, strides, target);
        }
    }
    return result;
}

}  // namespace ov::genai::views

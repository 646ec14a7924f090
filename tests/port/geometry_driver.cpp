// Prints what a generated geometry.hpp computes, for each height and width on standard input.
// The test defines SETTINGS, and HAS_<function> for each function that the header has.

#include <iomanip>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "geometry.hpp"

using namespace ov::genai::plum_utils;

template <typename Values>
void print(const char* name, const Values& values) {
    std::cout << ", \"" << name << "\": [";
    const char* comma = "";
    for (const auto& value : values) {
        std::cout << std::exchange(comma, ",") << value;
    }
    std::cout << "]";
}

std::vector<float> counting(size_t count) {
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), 0);
    return values;
}

int main() {
    Config config;
    SETTINGS
    std::cout << std::setprecision(9);
    Size size;
    Grid grid;
    size_t num_rows;
    while (std::cin >> size.height >> size.width >> grid.rows >> grid.columns >> num_rows) {
        Size target;
        try {
            target = target_size(size, config);
        } catch (const std::invalid_argument&) {
            std::cout << "null\n";
            continue;
        }
        std::cout << "{\"target\": [" << target.height << "," << target.width << "]";
        const std::string text = expand_image(grid, num_rows);
        print("text", std::vector<int>(text.begin(), text.end()));
        const bool is_small = target.height * target.width < 20000 && (size.height + size.width) % 9 == 0;
        if (size.height == size.width) {
            print("levels", normalized_levels(size.height % 3, config));
        }
#ifdef HAS_tile_grid
        const Grid tiles = tile_grid(size, config);
        print("tiles", std::vector{tiles.rows, tiles.columns});
#endif
#ifdef HAS_crop_corner
        print("crop", std::vector{crop_corner(size, {50, 61}).top, crop_corner(size, {50, 61}).left});
#endif
#ifdef HAS_centred_corner
        print("centred", std::vector{centred_corner(size, {50, 61}).top, centred_corner(size, {50, 61}).left});
#endif
#ifdef HAS_patch_positions
        print("positions", patch_positions(size.height % 12 + 1, config));
#endif
#ifdef HAS_unpadded_rows
        print("unpadded", unpadded_rows(size, grid, 4));
#endif
        if (is_small) {
#ifdef HAS_merge_squares
            std::vector<float> squares(grid.rows * grid.columns * 4 * 3);
            merge_squares(counting(squares.size()).data(), grid, 3, config, squares.data());
            print("squares", squares);
#endif
#ifdef HAS_write_patches
            std::vector<float> patches(2 * 3 * target.height * target.width);
            write_patches(counting(patches.size() / 2).data(), target, config, patches.data());
            print("patches", patches);
#endif
#ifdef HAS_rotary_angles
            print("angles", rotary_angles(grid, config));
#endif
#ifdef HAS_windows_of
            std::vector<int64_t> order;
            for (const auto& window : windows_of(grid, config)) {
                order.insert(order.end(), window.begin(), window.end());
            }
            print("order", order);
#endif
#ifdef HAS_grid_positions
            std::vector<int64_t> ids(2 * (grid.rows * grid.columns + 2), 1);
            ids.front() = ids.back() = ids[ids.size() / 2] = ids[ids.size() / 2 - 1] = 0;
            print("grid_positions", grid_positions(ids, 1, {grid, {grid.columns, grid.rows}}, 0));
#endif
        }
        std::cout << "}\n";
    }
}

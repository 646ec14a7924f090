// Prints the least CPU time, in seconds, in which a family makes the vision inputs of the picture on standard input.

#include <ctime>
#include <iostream>

#include "families.hpp"

int main(int, char** arguments) {
    const views::Description model = FAMILIES.at(arguments[1])(views::ModelSettings(arguments[2]));
    const size_t height = std::stoul(arguments[3]), width = std::stoul(arguments[4]);
    ov::Tensor picture(ov::element::u8, {height, width, 3});
    std::cin.read(static_cast<char*>(picture.data()), picture.get_size());
    views::Shown shown;
    shown.picture.height = height;
    shown.picture.width = width;
    double least = python::INF;
    for (int round = 0; round < 3; ++round) {
        const std::clock_t start = std::clock();
        for (const auto& [name, input] : model.image.inputs) {
            input({picture}, shown);
        }
        least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    std::cout << least << '\n';
}

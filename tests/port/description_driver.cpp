// Answers one JSON question a line about the families in families.hpp, on the helpers that need no part of GenAI.

#include <iostream>

#include "families.hpp"
#include "visual_language/views/encoder.cpp"

using Json = nlohmann::json;

Json steps_of(const std::vector<views::View>& all) {
    Json found = Json::array();
    for (const views::View& view : all) {
        Json& steps = found.emplace_back(Json::array());
        for (const views::Step& one : view.steps) {
            steps.push_back({one.height, one.width, one.resample.value_or(-1), one.top, one.left, one.fill});
        }
    }
    return found;
}

Json values_of(const ov::Tensor& tensor) {
    std::vector<double> values(tensor.get_size());
    if (tensor.get_element_type() == ov::element::f64) {
        std::copy_n(tensor.data<const double>(), values.size(), values.begin());
    } else {
        std::transform(tensor.data<const float>(), tensor.data<const float>() + values.size(), values.begin(), [](float one) {
            return std::max(one, -1e30f);
        });
    }
    return Json::array({std::vector<size_t>(tensor.get_shape()), values});
}

struct Encoder : VisionEncoderViews {
    Encoder(const views::Description& model, const std::filesystem::path& folder)
        : VisionEncoderViews(model, folder, "CPU", {{"INFERENCE_PRECISION_HINT", "f32"}}) {}
};

Json answer(const views::Description& model, const Json& asked) {
    const views::Medium& medium = asked["fps"] > 0 ? model.video.value() : model.image;
    views::Shown shown{{asked["height"], asked["width"]}, 1, asked["tokens"], asked["length"], asked["fps"]};
    shown.frames = medium.sample ? medium.sample(shown) : shown.frames;
    Json found{{"frames", shown.frames}, {"prompt", medium.prompt(shown)}};
    std::vector<ov::Tensor> frames;
    for (std::vector<uint8_t> bytes : asked["frames"]) {
        frames.emplace_back(ov::element::u8, ov::Shape{asked["height"], asked["width"], 3});
        std::copy(bytes.begin(), bytes.end(), frames.back().data<uint8_t>());
    }
    if (asked.contains("models")) {
        frames[0].set_shape({1, asked["height"], asked["width"], 3});
        return values_of(Encoder(model, asked["models"].get<std::string>()).encode(frames[0], {}).resized_source);
    }
    views::Inputs inputs = medium.inputs;
    for (size_t at = 0; at < medium.then.size(); ++at) {
        if (const auto* part = std::get_if<views::Part>(&medium.then[at])) {
            inputs.insert(part->inputs.begin(), part->inputs.end());
        } else {
            found["order"] = std::get<views::Rows>(medium.then[at]).order(shown);
        }
    }
    for (const auto& [name, input] : inputs) {
        if (const auto* pixels = input.target<views::Pixels>(); pixels && frames.empty()) {
            found[name] = steps_of(pixels->views(shown));
        } else if (!frames.empty()) {
            found[name] = values_of(input(frames, shown));
        }
    }
    if (model.positions) {
        const views::Grid grid = medium.grid(shown);
        const auto kinds = python::concat(python::copies(views::IMAGE, grid.rows * grid.columns), {views::TEXT});
        found["positions"] = model.positions(python::repeat(kinds, 2), {grid, grid});
    }
    return found;
}

int main(int, char** arguments) {
    try {
        const views::Description model = FAMILIES.at(arguments[1])(views::ModelSettings(arguments[2]));
        for (std::string line; std::getline(std::cin, line);) {
            try {
                std::cout << answer(model, Json::parse(line)) << '\n';
            } catch (const std::invalid_argument&) {
                std::cout << "null\n";
            }
        }
    } catch (const ov::Exception& refusal) {
        std::cerr << refusal.what();
        return 3;
    }
}

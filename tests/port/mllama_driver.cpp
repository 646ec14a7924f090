// Answers one command on each line of the input, with the parts of the port that need none of GenAI's headers.

#include <iostream>
#include <sstream>
#include <utility>

#include "processing.hpp"
#include "shared/lm_inputs.cpp"

using namespace ov::genai;

namespace {

template <typename T>
T read(std::istream& in) {
    T value{};
    in >> value;
    return value;
}

template <typename T>
std::vector<T> read_list(std::istream& in) {
    std::vector<T> values(read<size_t>(in));
    for (T& value : values) {
        in >> value;
    }
    return values;
}

std::string read_text(std::istream& in) {
    const std::vector<int> bytes = read_list<int>(in);
    return {bytes.begin(), bytes.end()};
}

template <typename Values>
void write(const Values& values) {
    std::cout << '[';
    const char* separator = "";
    for (const auto& value : values) {
        std::cout << std::exchange(separator, ",") << +value;
    }
    std::cout << ']';
}

void write(const LMInputs::Tensors& tensors) {
    std::cout << '{';
    const char* separator = "";
    for (const auto& [name, tensor] : tensors) {
        std::cout << std::exchange(separator, ",") << '"' << name << "\":[";
        write(tensor.get_shape());
        std::cout << ',';
        write(std::vector<int64_t>(tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.get_size()));
        std::cout << ']';
    }
    std::cout << '}';
}

const LMInputRules RULES{{"once", LMInputRule::SET_ONCE},
                         {"last", LMInputRule::REPEAT_LAST},
                         {"zero", LMInputRule::ZERO}};

LMInputs::Tensors read_tensors(std::istream& in) {
    LMInputs::Tensors tensors;
    for (const char* name : {"once", "last", "zero"}) {
        tensors[name] = ov::Tensor(ov::element::i64, ov::Shape(read_list<size_t>(in)));
        std::generate_n(tensors[name].data<int64_t>(), tensors[name].get_size(), [&in] { return read<int64_t>(in); });
    }
    return tensors;
}

LMInputs read_request(std::istream& in) {
    LMInputs::Tensors tensors = read_tensors(in);
    LMInputs request = LMInputs::take_from(tensors, RULES);
    OPENVINO_ASSERT(tensors.empty());
    return request;
}

void answer(const std::string& command, std::istream& in) {
    if (command == "tiling" || command == "tiles") {
        mllama::ImageConfig config;
        in >> config.tile_size >> config.max_image_tiles;
        const auto height = read<size_t>(in), width = read<size_t>(in);
        const mllama::Tiling tiling = mllama::choose_tiling(height, width, config);
        if (command == "tiling") {
            const auto id = static_cast<size_t>(tiling.aspect_ratio_id);
            return write(std::vector<size_t>{tiling.rows, tiling.columns, id, tiling.height, tiling.width});
        }
        in >> config.do_rescale >> config.do_normalize;
        for (auto* values : {&config.image_mean, &config.image_std}) {
            in >> (*values)[0] >> (*values)[1] >> (*values)[2];
        }
        const std::string resized = read_text(in);
        std::vector<float> pixels(config.max_image_tiles * 3 * config.tile_size * config.tile_size, 99);
        mllama::write_tiles(reinterpret_cast<const uint8_t*>(resized.data()), tiling, config, pixels.data());
        write(pixels);
    } else if (command == "mask") {
        const auto ids = read_list<int64_t>(in);
        const auto num_tiles = read_list<size_t>(in);
        const auto num_cached = read<size_t>(in), image_token_id = read<size_t>(in), slots = read<size_t>(in);
        write(mllama::make_cross_attention_mask(ids, num_cached, image_token_id, num_tiles, slots));
    } else if (command == "bos") {
        const std::string bos = read_text(in);
        write(mllama::with_bos(read_text(in), bos));
    } else if (command == "template") {
        write(mllama::with_image_parts(read_text(in)));
    } else if (command == "steps") {
        LMInputs inputs(read_tensors(in), RULES);
        std::cout << '[';
        for (size_t left = read<size_t>(in); left > 0; --left) {
            write(inputs.next_step(read_list<int32_t>(in)));
            std::cout << (left > 1 ? ',' : ']');
        }
    } else if (command == "keys") {
        const LMInputs request = read_request(in);
        const auto begin = read<size_t>(in), end = read<size_t>(in);
        write(std::vector<size_t>{request.get_batch_key(), request.hash(begin, end)});
    } else if (command == "pack") {
        std::vector<LMInputs> requests(read<size_t>(in));
        std::vector<LMInputs::Span> spans;
        for (LMInputs& request : requests) {
            request = read_request(in);
            spans.push_back({&request, read<size_t>(in), read<size_t>(in)});
        }
        write(LMInputs::pack(spans));
    }
}

}  // namespace

int main() {
    std::cout.precision(9);
    for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
        std::istringstream in(line);
        answer(read<std::string>(in), in);
    }
}

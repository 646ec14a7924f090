// Prints the values of translated functions. An exception is "raised".

#pragma once

#include <iostream>

#include "python_ops.hpp"

template <typename T>
void show(const std::vector<T>& items);
template <typename T>
void show(const std::optional<T>& value);
template <typename... T>
void show(const std::tuple<T...>& items);
template <typename A, typename B>
void show(const std::pair<A, B>& items);

inline void show(int64_t value) {
    std::cout << value;
}

inline void show(bool value) {
    std::cout << (value ? "true" : "false");
}

inline void show(double value) {
    std::cout << ov::genai::python::format("%.17g", value);
}

inline void show(const std::string& text) {
    std::cout << '"';
    for (unsigned char byte : text) {
        std::cout << (byte < 32 || byte == '"' || byte == '\\' ? ov::genai::python::format("\\u%04x", byte)
                                                               : std::string(1, byte));
    }
    std::cout << '"';
}

template <typename T>
void show(const std::vector<T>& items) {
    const char* separator = "";
    std::cout << '[';
    for (const T& item : items) {
        std::cout << std::exchange(separator, ",");
        show(item);
    }
    std::cout << ']';
}

template <typename T>
void show(const std::optional<T>& value) {
    value ? show(*value) : void(std::cout << "null");
}

template <typename... T>
void show(const std::tuple<T...>& items) {
    const char* separator = "";
    std::cout << '[';
    std::apply([&](const T&... item) { ((std::cout << std::exchange(separator, ","), show(item)), ...); }, items);
    std::cout << ']';
}

template <typename A, typename B>
void show(const std::pair<A, B>& items) {
    show(std::tuple<A, B>(items));
}

template <typename Call>
void answer(Call call) {
    try {
        show(call());
    } catch (const std::exception&) {
        std::cout << "\"raised\"";
    }
    std::cout << '\n';
}

// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

// Python's arithmetic and lists. Image processors are written in Python, and one pixel of difference in a size can
// change the number of tokens. What raises in Python throws here.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace ov::genai::python {

inline constexpr double INF = std::numeric_limits<double>::infinity();

inline void check(bool holds, const char* otherwise) {
    if (!holds) {
        throw std::invalid_argument(otherwise);
    }
}

inline double div(double a, double b) {
    check(b != 0, "division by zero");
    return a / b;
}

/// The remainder has the sign of the divisor.
inline int64_t mod(int64_t a, int64_t b) {
    check(b != 0, "division by zero");
    const int64_t rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline int64_t floor_div(int64_t a, int64_t b) {
    return (a - mod(a, b)) / b;
}

inline std::pair<int64_t, int64_t> divmod(int64_t a, int64_t b) {
    return {floor_div(a, b), mod(a, b)};
}

inline double mod_real(double a, double b) {
    check(b != 0, "division by zero");
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Not floor(a / b), which is one too many where the quotient rounds up to a whole number.
inline double floor_div_real(double a, double b) {
    return std::round((a - mod_real(a, b)) / b);
}

inline int64_t trunc(double value) {
    check(std::abs(value) < 9e18, "a number is too large for an integer");
    return static_cast<int64_t>(value);
}

inline int64_t floor(double value) {
    return trunc(std::floor(value));
}

inline int64_t ceil(double value) {
    return trunc(std::ceil(value));
}

/// A half goes to the even neighbour.
inline int64_t round(double value) {
    return trunc(value - std::remainder(value, 1.0));
}

inline int64_t pow(int64_t base, int64_t exponent) {
    check(exponent >= 0, "an integer has a negative exponent");
    check(std::abs(std::pow(base, exponent)) < 9e18, "a number is too large for an integer");
    int64_t result = 1;
    while (exponent-- > 0) {
        result *= base;
    }
    return result;
}

inline double sqrt(double value) {
    check(value >= 0, "the root of a negative number");
    return std::sqrt(value);
}

inline int64_t isqrt(int64_t value) {
    const int64_t root = trunc(sqrt(static_cast<double>(value)));
    return root * root > value ? root - 1 : root;
}

inline double log(double value) {
    check(value > 0, "the logarithm of a number that is not positive");
    return std::log(value);
}

inline int64_t gcd(int64_t a, int64_t b) {
    return std::gcd(a, b);
}

template <typename T>
int64_t len(const std::vector<T>& items) {
    return static_cast<int64_t>(items.size());
}

/// A negative index counts from the end.
template <typename List>
decltype(auto) at(List&& items, int64_t index) {
    check(-len(items) <= index && index < len(items), "list index out of range");
    const auto place = static_cast<size_t>(index < 0 ? index + len(items) : index);
    if constexpr (std::is_lvalue_reference_v<List>) {
        return items[place];
    } else {
        return typename List::value_type(items[place]);
    }
}

template <typename T>
T unpack(const std::vector<T>& items, int64_t index, int64_t count) {
    check(len(items) == count, "a list has the wrong length");
    return at(items, index);
}

inline std::vector<int64_t> range(int64_t first, int64_t end, int64_t step = 1) {
    check(step != 0, "a step is zero");
    std::vector<int64_t> values;
    for (int64_t value = first; step > 0 ? value < end : value > end; value += step) {
        values.push_back(value);
    }
    return values;
}

inline std::vector<int64_t> range(int64_t end) {
    return range(0, end);
}

template <typename T>
std::vector<T> slice(const std::vector<T>& items,
                     std::optional<int64_t> first,
                     std::optional<int64_t> end,
                     int64_t step = 1) {
    const int64_t lowest = step < 0 ? -1 : 0, highest = len(items) + lowest;
    const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
        return given ? std::clamp(*given < 0 ? *given + len(items) : *given, lowest, highest) : otherwise;
    };
    std::vector<T> taken;
    for (int64_t index : range(bound(first, step < 0 ? highest : 0), bound(end, step < 0 ? -1 : highest), step)) {
        taken.push_back(at(items, index));
    }
    return taken;
}

template <typename T>
void extend(std::vector<T>& items, std::vector<T> more) {
    items.insert(items.end(), more.begin(), more.end());
}

template <typename T>
void insert(std::vector<T>& items, int64_t index, typename std::vector<T>::value_type item) {
    items.insert(items.begin() + std::clamp<int64_t>(index < 0 ? index + len(items) : index, 0, len(items)), item);
}

template <typename T>
std::vector<T> concat(std::vector<T> items, const std::vector<T>& more) {
    extend(items, more);
    return items;
}

template <typename T>
std::vector<T> repeat(const std::vector<T>& items, int64_t count) {
    std::vector<T> result;
    while (count-- > 0) {
        result.insert(result.end(), items.begin(), items.end());
    }
    return result;
}

template <typename T>
std::vector<T> copies(const T& item, int64_t count) {
    return std::vector<T>(static_cast<size_t>(std::max<int64_t>(count, 0)), item);
}

template <typename T>
std::vector<T> reversed(const std::vector<T>& items) {
    return {items.rbegin(), items.rend()};
}

template <typename T>
std::vector<std::pair<int64_t, T>> enumerate(const std::vector<T>& items, int64_t number = 0) {
    std::vector<std::pair<int64_t, T>> numbered;
    for (const T& item : items) {
        numbered.emplace_back(number++, item);
    }
    return numbered;
}

template <typename Tuple, typename... Lists>
std::vector<Tuple> zip(bool is_strict, const Lists&... lists) {
    const auto [shortest, longest] = std::minmax({lists.size()...});
    check(!is_strict || shortest == longest, "zipped lists differ in length");
    std::vector<Tuple> zipped;
    for (size_t index = 0; index < shortest; ++index) {
        zipped.emplace_back(lists[index]...);
    }
    return zipped;
}

struct Itself {
    template <typename T>
    T operator()(const T& item) const {
        return item;
    }
};

/// Equal items keep their order.
template <typename T, typename Key = Itself>
std::vector<T> sorted(std::vector<T> items, Key key = {}, bool reverse = false) {
    std::stable_sort(items.begin(), items.end(), [&](const T& a, const T& b) {
        return reverse ? key(b) < key(a) : key(a) < key(b);
    });
    return items;
}

template <typename T>
std::vector<T> sorted_set(std::vector<T> items) {
    items = sorted(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
    return items;
}

/// Of equal items, the first.
template <typename T, typename Key = Itself>
T min(const std::vector<T>& items, Key key = {}) {
    return at(sorted(items, key), 0);
}

template <typename T, typename Key = Itself>
T max(const std::vector<T>& items, Key key = {}) {
    return at(sorted(items, key, true), 0);
}

template <typename T>
T min_or(const std::vector<T>& items, const typename std::vector<T>::value_type& otherwise) {
    return items.empty() ? otherwise : min(items);
}

template <typename T>
T max_or(const std::vector<T>& items, const typename std::vector<T>::value_type& otherwise) {
    return items.empty() ? otherwise : max(items);
}

template <typename T>
auto sum(const std::vector<T>& items) {
    return std::accumulate(items.begin(), items.end(), T{} + int64_t{0});
}

/// The sum of floats since Python 3.12, which adds the rounding errors back (Neumaier).
inline double compensated_sum(const std::vector<double>& items) {
    double total = 0, lost = 0;
    for (double item : items) {
        const double next = total + item;
        lost += std::abs(total) >= std::abs(item) ? (total - next) + item : (item - next) + total;
        total = next;
    }
    return std::isfinite(lost) ? total + lost : total;
}

template <typename T>
auto prod(const std::vector<T>& items) {
    return std::accumulate(items.begin(), items.end(), T{} + int64_t{1}, std::multiplies<>());
}

template <typename T>
int64_t count(const std::vector<T>& items, const typename std::vector<T>::value_type& item) {
    return std::count(items.begin(), items.end(), item);
}

template <typename T>
bool contains(const std::vector<T>& items, const typename std::vector<T>::value_type& item) {
    return count(items, item) > 0;
}

template <typename T>
bool contains(const std::set<T>& items, const typename std::set<T>::value_type& item) {
    return items.count(item) > 0;
}

template <typename T>
int64_t index(const std::vector<T>& items, const typename std::vector<T>::value_type& item) {
    check(contains(items, item), "an item is not in its list");
    return std::find(items.begin(), items.end(), item) - items.begin();
}

template <typename T>
bool any(const std::vector<T>& items) {
    return count(items, T{}) < len(items);
}

template <typename T>
bool all(const std::vector<T>& items) {
    return !contains(items, T{});
}

inline std::string repeat(const std::string& text, int64_t count) {
    std::string result;
    while (count-- > 0) {
        result += text;
    }
    return result;
}

inline std::string join(const std::string& separator, const std::vector<std::string>& texts) {
    std::string result;
    for (size_t index = 0; index < texts.size(); ++index) {
        result += index > 0 ? separator + texts[index] : texts[index];
    }
    return result;
}

inline bool contains(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}

inline bool startswith(const std::string& text, const std::string& part) {
    return text.rfind(part, 0) == 0;
}

inline bool endswith(const std::string& text, const std::string& part) {
    return text.size() >= part.size() && text.substr(text.size() - part.size()) == part;
}

inline std::string replace(std::string text, const std::string& part, const std::string& by) {
    check(!part.empty(), "an empty text cannot be replaced");
    for (size_t found = text.find(part); found != std::string::npos; found = text.find(part, found + by.size())) {
        text.replace(found, part.size(), by);
    }
    return text;
}

template <typename Number>
std::string format(const char* pattern, Number number) {
    char text[512];
    std::snprintf(text, sizeof(text), pattern, number);
    return text;
}

}  // namespace ov::genai::python

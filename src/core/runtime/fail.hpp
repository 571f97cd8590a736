// Formatting text, and throwing it as an Error. Not for .cu files: fmt does not compile under nvcc.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "blksprs/device.hpp"
#include "blksprs/dtype.hpp"
#include "blksprs/error.hpp"
#include "blksprs/shape.hpp"

namespace blksprs {

struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    const std::string text = to_string(value);
    return std::copy(text.begin(), text.end(), context.out());
  }
};

std::string formatted_from(fmt::string_view text, fmt::format_args args);

/// `fmt::format`, through the one copy of fmt that the library holds.
template <class... Args>
std::string formatted(fmt::format_string<Args...> text, Args&&... args) {
  return formatted_from(text, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(std::string_view op, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(formatted("{}: {}", op, formatted(message, std::forward<Args>(args)...)));
}

}  // namespace blksprs

template <>
struct fmt::formatter<blksprs::Shape> : blksprs::ToStringFormatter {};
template <>
struct fmt::formatter<blksprs::DType> : blksprs::ToStringFormatter {};
template <>
struct fmt::formatter<blksprs::Device> : blksprs::ToStringFormatter {};

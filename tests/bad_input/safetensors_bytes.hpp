// Safetensors files written by hand, so that they can be wrong.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>

namespace blksprs::testing {

inline std::string length_field(uint64_t length) {
  const auto bytes = std::bit_cast<std::array<char, 8>>(length);
  return {bytes.begin(), bytes.end()};
}

inline std::string file_of(const std::string& header, const std::string& data = "") {
  return length_field(header.size()) + header + data;
}

/// A member of the header.
inline std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                         const std::string& range) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + range + "]}";
}

}  // namespace blksprs::testing

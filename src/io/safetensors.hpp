// A safetensors file is the length of a JSON header in 8 little-endian bytes, that header, and the
// tensors' bytes. The header maps each name to a type, a shape and a range of those bytes.
#pragma once

#include <bit>
#include <nlohmann/json.hpp>

#include "blksprs/io.hpp"

namespace blksprs::safetensors {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

/// The format's own limit.
constexpr uint64_t kLargestHeader = 100'000'000;
constexpr auto kMetadataKey = "__metadata__";

/// Throws a Json::exception, or an Error if it is nested more deeply than a header.
Json parse_shallow(std::string_view op, const std::string& text);
/// Throws unless `list` holds a shape's worth of counts. It belongs to the tensor `name`.
Shape counts_in(std::string_view op, const std::string& name, const Json& list);

// These know dense tensors and metadata alone. `op` starts their errors.
Archive read(std::string_view op, const std::filesystem::path& path, Device device);
void write(std::string_view op, const std::filesystem::path& path, const Archive& archive);

}  // namespace blksprs::safetensors

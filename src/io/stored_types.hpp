// The element types of safetensors files, and what each becomes in memory.
#pragma once

#include <string_view>

#include "blksprs/tensor.hpp"

namespace blksprs::safetensors {

struct StoredType {
  std::string_view name;
  int size;
  /// Gives a tensor on the CPU with exactly the stored values, or throws.
  Tensor (*decode)(std::string_view op, const Tensor& bytes, const Shape& shape);
};

/// Throws if the library cannot hold the type.
const StoredType& stored_type(std::string_view op, std::string_view name);

}  // namespace blksprs::safetensors

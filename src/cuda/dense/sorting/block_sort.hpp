#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

constexpr int kMostInBlock = 4096;

/// Of a key's bits, the lowest that tells two values of a type apart.
inline int first_key_bit(DType dtype) {
  return dtype == DType::bf16 ? 16 : dtype == DType::f16 ? 13 : 0;
}

/// Writes the first positions that sort each row of the contiguous x to the contiguous `order`.
void argsort_in_blocks(const Context& context, const Tensor& x, bool descending,
                       const Tensor& order);

}  // namespace blksprs::cuda

#pragma once

#include "core/tensor/copy.hpp"

namespace blksprs {

/// The words of a PackedMask on the CPU. It calls `sees(row, key)` for each pair, row by row.
template <class Sees>
Tensor packed_bits(int64_t rows, int64_t keys, Sees sees) {
  const int64_t words_per_row = ceil_div(keys, 64);
  Tensor memory = filled({rows, words_per_row}, 0, DType::i64, Device::cpu());
  auto* words = static_cast<uint64_t*>(memory.data<void>());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t key = 0; key < keys; ++key) {
      if (sees(row, key)) words[row * words_per_row + key / 64] |= 1ULL << (key % 64);
    }
  }
  return memory;
}

}  // namespace blksprs

#pragma once

#include "core/tensor/copy.hpp"

namespace blksprs {

/// The words of a PackedMask on the CPU, row by row. `word(row, first key, count)` gives each.
template <class Word>
Tensor packed_bits(int64_t rows, int64_t keys, Word word) {
  Tensor memory = allocate({rows, ceil_div(keys, 64)}, DType::i64, Device::cpu());
  auto* next = static_cast<uint64_t*>(memory.data<void>());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t key = 0; key < keys; key += 64)
      *next++ = word(row, key, std::min<int64_t>(keys - key, 64));
  }
  return memory;
}

}  // namespace blksprs

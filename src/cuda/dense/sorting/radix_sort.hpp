#pragma once

#include <bit>

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Contiguous i64 vectors of one length. Keys compare as unsigned numbers.
struct KeyedValues {
  Tensor keys;
  Tensor values;
};

/// Sorts stably by the lowest `key_bits` bits, one or more, into other memory. Does not wait.
void sort_by_key(const Context& context, const KeyedValues& pairs, int key_bits,
                 const KeyedValues& sorted);
/// The same into new memory, unless there is nothing to do.
KeyedValues sorted_by_key(const Context& context, const KeyedValues& pairs, int key_bits);

/// The bits that numbers below `bound` take.
inline int bits_below(int64_t bound) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(bound - 1, 0))));
}

}  // namespace blksprs::cuda

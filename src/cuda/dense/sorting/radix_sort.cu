// The library's one instance of CUB's radix sort, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "core/tensor/tensor_impl.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/runtime/cub_call.hpp"

namespace blksprs::cuda {

void sort_by_key(const Context& context, const KeyedValues& pairs, int key_bits,
                 const KeyedValues& sorted) {
  call_cub(context, "cub_radix_sort", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(
        scratch, bytes, context.use<const uint64_t>(pairs.keys), context.use<uint64_t>(sorted.keys),
        context.use<const int64_t>(pairs.values), context.use<int64_t>(sorted.values),
        pairs.keys.numel(), 0, key_bits, context.stream());
  });
}

KeyedValues sorted_by_key(const Context& context, const KeyedValues& pairs, int key_bits) {
  if (pairs.keys.numel() == 0 || key_bits == 0) return pairs;
  const KeyedValues sorted{allocate_like(pairs.keys), allocate_like(pairs.values)};
  sort_by_key(context, pairs, key_bits, sorted);
  return sorted;
}

}  // namespace blksprs::cuda

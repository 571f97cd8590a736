// Stable argsort of rows of up to 4,096 elements.
//
// Tiling: a block sorts a row's keys in its registers.
#include <cub/block/block_radix_sort.cuh>

#include "cuda/dense/sorting/block_sort.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/ordered_key.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

template <class Key, int kThreads, int kItems>
__global__ void __launch_bounds__(kThreads)
    sort_rows(Values x, int width, bool descending, int first_bit, int count, int64_t* order) {
  using Sort = cub::BlockRadixSort<Key, kThreads, kItems, int16_t>;
  __shared__ typename Sort::TempStorage scratch;
  Key keys[kItems];
  int16_t cols[kItems];
  x.with_pointer([&](const auto* data) {
    data += int64_t{blockIdx.x} * width;
#pragma unroll
    for (int n = 0; n < kItems; ++n) {
      cols[n] = static_cast<int16_t>(threadIdx.x * kItems + n);
      // The sort is stable, so the padding stays last.
      keys[n] = cols[n] < width ? sort_key<Key>(data[cols[n]], descending) : ~Key{0};
    }
  });
  Sort(scratch).SortBlockedToStriped(keys, cols, first_bit);
#pragma unroll
  for (int n = 0; n < kItems; ++n) {
    const int rank = n * kThreads + threadIdx.x;
    if (rank < count) order[int64_t{blockIdx.x} * count + rank] = cols[n];
  }
}

}  // namespace

void argsort_in_blocks(const Context& context, const Tensor& x, bool descending,
                       const Tensor& order) {
  const auto width = static_cast<int>(x.size(1));
  const bool is_narrow = compute_type(x.dtype()) == DType::f32;
  const auto run = [&](auto kernel, unsigned threads) {
    launch(context, "sort_rows", kernel, {x.size(0), threads}, {context, x}, width, descending,
           first_key_bit(x.dtype()), static_cast<int>(order.size(1)), context.use<int64_t>(order));
  };
  if (width <= 128 * 8)
    return run(is_narrow ? sort_rows<u32, 128, 8> : sort_rows<u64, 128, 8>, 128);
  run(is_narrow ? sort_rows<u32, 256, kMostInBlock / 256> : sort_rows<u64, 256, kMostInBlock / 256>,
      256);
}

}  // namespace blksprs::cuda

// Stable argsort, and running sums.
//
// Tiling: argsort maps each element to an unsigned key of the same order, sorts many rows at once
// by that, and then stably by row. For running sums a block walks one row, 1,024 elements at a
// time.
#include <bit>
#include <cub/block/block_scan.cuh>

#include "core/copy.hpp"
#include "core/kernels/sorting.hpp"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/ordered_key.cuh"
#include "cuda/radix_sort.hpp"
#include "cuda/values.cuh"

namespace blksprs::cuda {
namespace {

template <class T>
__global__ void key_by_value(Values x, int64_t count, bool descending, uint64_t* keys,
                             int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  const uint64_t key = ordered_key(x.get<T>(n));
  keys[n] = descending ? ~key : key;
  positions[n] = n;
}

/// Splits each position into its row, which is the new key, and its column.
__global__ void key_by_row(int64_t count, int64_t width, int64_t* keys, int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  keys[n] = positions[n] / width;
  positions[n] %= width;
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    scan_rows(Values x, int64_t width, bool from_end, T* y) {
  constexpr int kItems = 4;
  using Scan = cub::BlockScan<T, kBlockThreads>;
  __shared__ typename Scan::TempStorage scratch;
  const auto offset = [&](int64_t n) {
    return blockIdx.x * width + (from_end ? width - 1 - n : n);
  };
  std::conditional_t<std::is_integral_v<T>, T, double> carried = 0;  // f32 drifts over a long row
  for (int64_t start = 0; start < width; start += kItems * kBlockThreads) {
    const int64_t first = start + kItems * threadIdx.x;
    T items[kItems];
    for (int n = 0; n < kItems; ++n) items[n] = first + n < width ? x.get<T>(offset(first + n)) : 0;
    T total;
    Scan(scratch).InclusiveSum(items, items, total);
    for (int n = 0; n < kItems; ++n) {
      if (first + n < width) y[offset(first + n)] = carried + items[n];
    }
    carried += total;
    __syncthreads();  // the scratch memory is free again
  }
}

Tensor argsort_at_once(const Context& context, const Tensor& x, bool descending) {
  const int64_t count = x.numel();
  KeyedValues pairs{context.allocate({count}, DType::i64), context.allocate({count}, DType::i64)};
  with_compute_type(x.dtype(), [&]<class T>(T) {
    launch(context, key_by_value<T>, thread_per_item(count), {context, x}, count, descending,
           context.use<uint64_t>(pairs.keys), context.use<int64_t>(pairs.values));
    pairs = sorted_by_key(context, pairs, 8 * sizeof(T));
  });
  launch(context, key_by_row, thread_per_item(count), count, x.size(1),
         context.use<int64_t>(pairs.keys), context.use<int64_t>(pairs.values));
  return reshaped(sorted_by_key(context, pairs, bits_below(x.size(0))).values, x.shape());
}

class Sorting : public SortingKernels {
  Tensor argsort(const Tensor& input, bool descending) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    constexpr int64_t kMostAtOnce = 1 << 26;  // each takes 48 bytes
    const int64_t step = ceil_div(kMostAtOnce, x.size(1));
    if (x.size(0) <= step) return argsort_at_once(context, x, descending);
    Tensor order = context.allocate(x.shape(), DType::i64);
    for (int64_t row = 0; row < x.size(0); row += step) {
      const int64_t rows = std::min(step, x.size(0) - row);
      copy_into(slice_view(order, 0, row, rows),
                argsort_at_once(context, slice_view(x, 0, row, rows), descending));
    }
    return order;
  }

  Tensor cumsum(const Tensor& input, bool from_end) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    Tensor y = context.allocate(x.shape(), compute_type(x.dtype()));
    with_compute_type(x.dtype(), [&]<class T>(T) {
      launch(context, scan_rows<T>, {x.size(0)}, {context, x}, x.size(1), from_end,
             context.use<T>(y));
    });
    return y;
  }
};

}  // namespace

const SortingKernels& sorting_kernels() {
  static const Sorting kernels;
  return kernels;
}

}  // namespace blksprs::cuda

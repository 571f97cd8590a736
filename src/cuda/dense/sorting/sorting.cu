// Stable argsort, and running sums.
//
// Tiling: argsort maps each element to an unsigned key of the same order. A block sorts a row of
// 32 to 4,096 keys in its registers. Other rows are sorted many at once by key, and then stably by
// row. For running sums a block walks one row, 1,024 elements at a time.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

#include "core/kernels/dense/sorting.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/ordered_key.cuh"
#include "cuda/tile/threads.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

/// Of a key's bits, the lowest that tells two values of a type apart.
int first_key_bit(DType dtype) { return dtype == DType::bf16 ? 16 : dtype == DType::f16 ? 13 : 0; }

template <class T>
__device__ auto sort_key(T value, bool descending) {
  return descending ? ~ordered_key(value) : ordered_key(value);
}

template <class T, int kThreads, int kItems>
__global__ void __launch_bounds__(kThreads)
    sort_rows(Values x, int width, bool descending, int first_bit, int64_t* order) {
  using Key = decltype(ordered_key(T{}));
  using Sort = cub::BlockRadixSort<Key, kThreads, kItems, int16_t>;
  __shared__ typename Sort::TempStorage scratch;
  const int64_t start = int64_t{blockIdx.x} * width;
  Key keys[kItems];
  int16_t cols[kItems];
  x.with_pointer([&](const auto* data) {
#pragma unroll
    for (int n = 0; n < kItems; ++n) {
      cols[n] = static_cast<int16_t>(threadIdx.x * kItems + n);
      // The sort is stable, so the padding stays last.
      keys[n] = cols[n] < width ? sort_key(convert<T>(data[start + cols[n]]), descending) : ~Key{0};
    }
  });
  Sort(scratch).SortBlockedToStriped(keys, cols, first_bit);
#pragma unroll
  for (int n = 0; n < kItems; ++n) {
    const int rank = n * kThreads + threadIdx.x;
    if (rank < width) order[start + rank] = cols[n];
  }
}

template <class T>
__global__ void key_by_value(Values x, int64_t count, bool descending, int first_bit,
                             uint64_t* keys, int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  keys[n] = sort_key(x.get<T>(n), descending) >> first_bit;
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

/// Shorter rows would leave most of a warp's keys as padding.
constexpr int kFewestInBlock = 32;
constexpr int kMostInBlock = 4096;

void argsort_in_blocks(const Context& context, const Tensor& x, bool descending,
                       const Tensor& order) {
  const auto width = static_cast<int>(x.size(1));
  with_compute_type(x.dtype(), [&]<class T>(T) {
    const auto run = [&](auto kernel, unsigned threads) {
      launch(context, "sort_rows", kernel, {x.size(0), threads}, {context, x}, width, descending,
             first_key_bit(x.dtype()), context.use<int64_t>(order));
    };
    if (width <= 32 * 4) return run(sort_rows<T, 32, 4>, 32);
    if (width <= 128 * 8) return run(sort_rows<T, 128, 8>, 128);
    run(sort_rows<T, 256, kMostInBlock / 256>, 256);
  });
}

void sort_positions(const Context& context, const Tensor& x, bool descending,
                    const KeyedValues& scratch, const KeyedValues& sorted) {
  const int first_bit = first_key_bit(x.dtype());
  with_compute_type(x.dtype(), [&]<class T>(T) {
    launch(context, "sort_key_by_value", key_by_value<T>, thread_per_item(x.numel()), {context, x},
           x.numel(), descending, first_bit, context.use<uint64_t>(scratch.keys),
           context.use<int64_t>(scratch.values));
    sort_by_key(context, scratch, 8 * sizeof(T) - first_bit, sorted);
  });
}

void argsort_at_once(const Context& context, const Tensor& x, bool descending,
                     const Tensor& order) {
  const int64_t count = x.numel();
  const auto room = [&] { return context.allocate({count}, DType::i64); };
  const KeyedValues result{room(), reshaped(order, {count})};
  const KeyedValues spare{room(), room()};
  if (x.size(0) == 1) return sort_positions(context, x, descending, spare, result);
  sort_positions(context, x, descending, result, spare);
  launch(context, "sort_key_by_row", key_by_row, thread_per_item(count), count, x.size(1),
         context.use<int64_t>(spare.keys), context.use<int64_t>(spare.values));
  sort_by_key(context, spare, bits_below(x.size(0)), result);
}

class Sorting : public SortingKernels {
  Tensor argsort(const Tensor& input, bool descending) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    Tensor order = context.allocate(x.shape(), DType::i64);
    const bool fits_block = x.size(1) >= kFewestInBlock && x.size(1) <= kMostInBlock;
    constexpr int64_t kMostAtOnce = 1 << 26;  // each takes 40 more bytes, unless a block holds it
    const int64_t step = ceil_div(kMostAtOnce, x.size(1));
    for (int64_t row = 0; row < x.size(0); row += step) {
      const int64_t rows = std::min(step, x.size(0) - row);
      (fits_block ? argsort_in_blocks : argsort_at_once)(
          context, slice_view(x, 0, row, rows), descending, slice_view(order, 0, row, rows));
    }
    return order;
  }

  Tensor cumsum(const Tensor& input, bool from_end) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    Tensor y = context.allocate(x.shape(), compute_type(x.dtype()));
    with_compute_type(x.dtype(), [&]<class T>(T) {
      launch(context, "scan_rows", scan_rows<T>, {x.size(0)}, {context, x}, x.size(1), from_end,
             context.use<T>(y));
    });
    return y;
  }
};

}  // namespace

const SortingKernels& sorting_kernels() {
  static const Sorting kernels{};
  return kernels;
}

}  // namespace blksprs::cuda

// Block numbers from flags or scores, and index tables from block numbers, on the GPU.
//
// Tiling: a warp finds a row's k-th highest score, bit by bit. For a table, a thread splits one
// number into batch, row and column, and finds where one block row starts by a binary search. For
// the transpose, the blocks are renumbered and sorted first.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>

#include "core/kernels/sparse/layouts.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/cub_call.hpp"
#include "cuda/tile/ordered_key.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {
namespace {

template <class T>
__global__ void pick_highest(const T* scores, int64_t rows, int64_t width, int k,
                             int64_t* positions) {
  using Key = decltype(ordered_key(T{}));
  const int64_t row = item_index() / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (row >= rows) return;
  const auto key_at = [&](int64_t col) { return ordered_key(scores[row * width + col]); };
  const auto count_where = [&](auto holds) {
    int count = 0;
#pragma unroll 4
    for (int64_t col = lane; col < width; col += kWarpSize) count += holds(key_at(col));
    return __reduce_add_sync(kAllLanes, count);
  };
  // The highest key that k reach, or any that exactly k reach.
  Key threshold = 0;
  int64_t reaching = width;
  for (Key bit = ~(~Key{0} >> 1); bit != 0 && reaching > k; bit >>= 1) {
    const int count = count_where([&](Key key) { return key >= (threshold | bit); });
    if (count < k) continue;
    threshold |= bit;
    reaching = count;
  }
  const int ties_wanted = k - count_where([&](Key key) { return key > threshold; });
  int64_t ties = 0;
  int64_t next = row * k;
  for (int64_t col = lane; col - lane < width; col += kWarpSize) {
    const bool is_tie = col < width && key_at(col) == threshold;
    const bool is_early = place_if(is_tie, ties) < ties_wanted;
    const bool wins = (is_tie && is_early) || (col < width && key_at(col) > threshold);
    const int64_t place = place_if(wins, next);
    if (wins) positions[place] = row * width + col;
  }
}

__global__ void renumber(BlockGrid grid, int64_t count, const int64_t* numbers, int64_t* transposed,
                         int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  const int64_t row = numbers[n] / grid.block_cols;
  const int64_t col = numbers[n] % grid.block_cols;
  transposed[n] =
      (row / grid.block_rows * grid.block_cols + col) * grid.block_rows + row % grid.block_rows;
  positions[n] = n;
}

/// `order` holds each entry's storage position; if it is null, that is the entry's own.
__global__ void tabulate(BlockGrid grid, int64_t count, const int64_t* numbers,
                         const int64_t* order, int64_t* offsets, int32_t* batches, int32_t* rows,
                         int32_t* columns, int32_t* positions) {
  const int64_t n = item_index();
  if (n < count) {
    const int64_t row = numbers[n] / grid.block_cols;
    batches[n] = static_cast<int32_t>(row / grid.block_rows);
    rows[n] = static_cast<int32_t>(row % grid.block_rows);
    columns[n] = static_cast<int32_t>(numbers[n] % grid.block_cols);
    positions[n] = static_cast<int32_t>(order != nullptr ? order[n] : n);
  }
  if (n > grid.batch_count * grid.block_rows) return;
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (numbers[middle] < n * grid.block_cols) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  offsets[n] = low;
}

BlockIndex build_index(const Context& context, const BlockGrid& grid, const Tensor& numbers,
                       const int64_t* order) {
  const auto column = [&] { return context.allocate(numbers.shape(), DType::i32); };
  const BlockIndex index{context.allocate({grid.batch_count * grid.block_rows + 1}, DType::i64),
                         column(), column(), column(), column()};
  launch(context, "layout_tabulate", tabulate,
         thread_per_item(std::max(numbers.numel(), index.offsets.numel())), grid, numbers.numel(),
         context.use<int64_t>(numbers), order, context.use<int64_t>(index.offsets),
         context.use<int32_t>(index.batches), context.use<int32_t>(index.rows),
         context.use<int32_t>(index.columns), context.use<int32_t>(index.positions));
  return index;
}

class Layouts : public LayoutKernels {
  Tensor true_positions(const Tensor& flags) const override {
    const Context context(flags.device());
    const Tensor positions = context.allocate({flags.numel()}, DType::i64);
    if (flags.numel() == 0) return positions;
    const Tensor found = context.allocate({}, DType::i64);
    call_cub(context, "cub_select_flagged", [&](void* scratch, size_t& bytes) {
      return cub::DeviceSelect::Flagged(
          scratch, bytes, thrust::counting_iterator<int64_t>(0), context.use<uint8_t>(flags),
          context.use<int64_t>(positions), context.use<int64_t>(found), flags.numel(),
          context.stream());
    });
    // A view would keep memory for the whole grid. The copy is tiny, and the GPU idle by then.
    return copy_of(slice_view(positions, 0, 0, found.item<int64_t>()), DType::i64);
  }

  Tensor top_positions(const Tensor& scores, int64_t k) const override {
    const Context context(scores.device());
    const Tensor positions = context.allocate({scores.size(0) * k}, DType::i64);
    if (positions.numel() == 0) return positions;
    with_float_type(scores.dtype(), [&]<class T>(T) {
      const Tensor exact = contiguous_as(scores, compute_type(scores.dtype()));
      launch(context, "layout_pick_highest", pick_highest<T>,
             thread_per_item(scores.size(0) * kWarpSize), context.use<T>(exact), scores.size(0),
             scores.size(1), k, context.use<int64_t>(positions));
    });
    return positions;
  }

  BlockIndex index(const BlockGrid& grid, const Tensor& numbers) const override {
    return build_index(Context(numbers.device()), grid, numbers, nullptr);
  }

  BlockIndex transposed_index(const BlockGrid& grid, const Tensor& numbers) const override {
    const Context context(numbers.device());
    KeyedValues blocks{allocate_like(numbers), allocate_like(numbers)};
    launch(context, "layout_renumber", renumber, thread_per_item(numbers.numel()), grid,
           numbers.numel(), context.use<int64_t>(numbers), context.use<int64_t>(blocks.keys),
           context.use<int64_t>(blocks.values));
    blocks = sorted_by_key(context, blocks,
                           bits_below(grid.batch_count * grid.block_rows * grid.block_cols));
    return build_index(context, {grid.batch_count, grid.block_cols, grid.block_rows}, blocks.keys,
                       context.use<int64_t>(blocks.values));
  }
};

}  // namespace

const LayoutKernels& layout_kernels() {
  static const Layouts kernels{};
  return kernels;
}

}  // namespace blksprs::cuda

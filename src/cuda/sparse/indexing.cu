// gather:       out[p] = values[t(p)]
// scatter_add:  out[t(p)] += values[p]
// where t(p) is the element that the stored position p names.
//
// Tiling: a thread takes four neighbouring positions, and searches the layout again only when they
// name another block. A scatter along the last axis stays within a row, so a warp sums each row in
// shared memory and writes it once. Any other scatter lists t(p) and uses the dense kernel.
#include "core/copy.hpp"
#include "core/kernels/indexing.hpp"
#include "core/kernels/sparse_indexing.hpp"
#include "cuda/kernels.hpp"
#include "cuda/sparse/warp_row.cuh"
#include "cuda/values.cuh"
#include "cuda/words.cuh"

namespace blksprs::cuda {
namespace {

/// Looks blocks up, and remembers the last one.
class BlockFinder {
 public:
  __device__ int operator()(const LayoutView& layout, int batch, int block_row, int block_col) {
    if (batch != batch_ || block_row != row_ || block_col != col_) {
      position_ = layout.find(layout.row(batch_ = batch, row_ = block_row), col_ = block_col);
    }
    return position_;
  }

 private:
  int batch_ = -1;
  int row_ = 0;
  int col_ = 0;
  int position_ = -1;
};

struct Addresses {
  Addresses(const Context& context, const Addressing& addressing)
      : from(context, addressing.from),
        to(context, addressing.to),
        count(values_shape(addressing.from).numel()),
        batch_index(context, addressing.batch_index),
        row_index(context, addressing.row_index),
        col_index(context, addressing.col_index),
        own_batch(addressing.own_batch),
        batch_step(addressing.batch_step),
        batch_extent(addressing.batch_extent) {}

  bool comes_in_fours() const {
    return from.size() >= 4 && batch_index.is_aligned_for(4) && row_index.is_aligned_for(4) &&
           col_index.is_aligned_for(4);
  }

  /// `name(batch, row, col)` for each position of the pack at p, or -1 where that is out of range.
  template <int kWidth, class Name>
  __device__ Pack<int64_t, kWidth> map(int64_t p, Name name) const {
    const Block block = from.block(p >> 2 * from.log_size);
    const int64_t own_row =
        (block.row << from.log_size) + ((p >> from.log_size) & (from.size() - 1));
    const int64_t own_col = (block.col << from.log_size) + (p & (from.size() - 1));
    const auto load_or = [&](const Values& index, int64_t absent) {
      return index ? index.load<int64_t, kWidth>(p) : Pack<int64_t, kWidth>::of(absent);
    };
    const auto batches = load_or(batch_index, 0);
    const auto rows = load_or(row_index, own_row);
    auto named = load_or(col_index, own_col);
    const int64_t first_batch = own_batch.offsets(static_cast<uint32_t>(block.batch))[0];
    const auto below = [](int64_t index, int64_t extent) {
      return static_cast<uint64_t>(index) < extent;
    };
#pragma unroll
    for (int n = 0; n < kWidth; ++n) {
      const int64_t col = named[n] + (col_index ? 0 : n);
      const bool valid = own_row < from.rows && own_col + n < from.cols &&
                         below(batches[n], batch_extent) && below(rows[n], to.rows) &&
                         below(col, to.cols);
      named[n] = valid ? name(first_batch + batches[n] * batch_step, rows[n], col) : -1;
    }
    return named;
  }

  /// t(p) for the pack at p, or -1.
  template <int kWidth>
  __device__ Pack<int64_t, kWidth> locate(int64_t p) const {
    BlockFinder find;
    return map<kWidth>(p, [&](int64_t batch, int64_t row, int64_t col) -> int64_t {
      const int64_t position = find(to, batch, row >> to.log_size, col >> to.log_size);
      const int within = ((row & (to.size() - 1)) << to.log_size) + (col & (to.size() - 1));
      return position < 0 ? -1 : (position << 2 * to.log_size) + within;
    });
  }

  LayoutView from;
  LayoutView to;
  int64_t count;
  Values batch_index;
  Values row_index;
  Values col_index;
  StridedLoop<1> own_batch;
  int64_t batch_step;
  int64_t batch_extent;
};

__global__ void list_blocks(const __grid_constant__ Addresses addresses, BlockGrid grid,
                            int64_t* numbers) {
  const int64_t p = item_index();
  if (p >= addresses.count) return;
  const int shift = addresses.to.log_size;
  numbers[p] = addresses.map<1>(p, [&](int64_t batch, int64_t row, int64_t col) {
    return (batch * grid.block_rows + (row >> shift)) * grid.block_cols + (col >> shift);
  })[0];
}

__global__ void list_targets(const __grid_constant__ Addresses addresses, int64_t* targets) {
  const int64_t p = item_index();
  if (p < addresses.count) targets[p] = addresses.locate<1>(p)[0];
}

__global__ void keep_last(const __grid_constant__ Addresses addresses, long long* sources) {
  const int64_t p = item_index();
  const int64_t target = p < addresses.count ? addresses.locate<1>(p)[0] : -1;
  if (target >= 0) atomicMax(sources + target, static_cast<long long>(p));
}

template <class Word, int kWidth>
__global__ void gather_words(const __grid_constant__ Addresses addresses, const Word* values,
                             Pack<Word, kWidth>* out) {
  if (item_index() * kWidth >= addresses.count) return;
  const auto sources = addresses.locate<kWidth>(item_index() * kWidth);
  Pack<Word, kWidth> words;
  for (int n = 0; n < kWidth; ++n) words[n] = sources[n] < 0 ? 0 : values[sources[n]];
  out[item_index()] = words;
}

/// The entries of a target row that a warp sums at once. A longer row takes several passes.
constexpr int kWindow = 1536;

/// For layouts that differ only in their columns.
__global__ void __launch_bounds__(kBlockThreads)
    scatter_within_rows(LayoutView from, LayoutView to, int64_t count, Values index, Floats values,
                        Floats out) {
  __shared__ Pack<float, 4> windows[kWarpsPerBlock][kWindow / 4];
  if (warp_row_index() >= count) return;
  const StoredRow source(from, warp_row_index());
  const StoredRow target(to, warp_row_index());
  Pack<float, 4>* window = windows[threadIdx.x / kWarpSize];

  for (int start = 0; start < target.stored; start += kWindow) {
    const int packs = min(static_cast<int>(target.stored) - start, kWindow) / 4;
    for (int n = threadIdx.x % kWarpSize; n < packs; n += kWarpSize)
      window[n] = Pack<float, 4>::of(0);
    __syncwarp();
    for (int64_t entry = source.pack_start<4>(0); entry < source.real; entry += 4 * kWarpSize) {
      const auto cols = index.load<int64_t, 4>(source.offset(entry));
      const auto terms = values.load<float, 4>(source.offset(entry));
      int block_col = -1;
      int position = -1;
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (entry + n >= source.real || static_cast<uint64_t>(cols[n]) >= to.cols) continue;
        const int col = static_cast<int>(cols[n]);
        if (col >> to.log_size != block_col)
          position = to.find(target.blocks, block_col = col >> to.log_size);
        const int slot =
            (position - target.blocks.begin) * to.size() + (col & (to.size() - 1)) - start;
        if (position >= 0 && slot >= 0 && slot < kWindow) atomicAdd(&window[0][0] + slot, terms[n]);
      }
    }
    __syncwarp();
    for (int n = threadIdx.x % kWarpSize; n < packs; n += kWarpSize)
      out.store(target.offset(start + 4 * n), window[n]);
  }
}

/// Whether `scatter_within_rows` applies, and takes only a few passes over any row.
bool stays_within_rows(const Addressing& addressing, const Tensor& values) {
  const auto& from = impl_of(addressing.from);
  const auto& to = impl_of(addressing.to);
  return !addressing.batch_index.defined() && !addressing.row_index.defined() &&
         from.block_size == to.block_size && leading(from.shape, 1) == leading(to.shape, 1) &&
         to.cols() <= 16 * kWindow && compute_type(values.dtype()) == DType::f32 &&
         !is_deterministic();
}

class SparseIndexing : public SparseIndexingKernels {
  Tensor named_blocks(const Addressing& addressing) const override {
    const Context context(device_of(addressing));
    Tensor numbers = context.allocate(values_shape(addressing.from), DType::i64);
    launch(context, list_blocks, thread_per_item(numbers.numel()), {context, addressing},
           impl_of(addressing.to), context.use<int64_t>(numbers));
    return numbers;
  }

  Tensor gather(const Addressing& addressing, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    const Addresses addresses(context, addressing);
    Tensor out = context.allocate(values_shape(addressing.from), values.dtype());
    with_word_type(values.dtype(), [&]<class Word>(Word) {
      const auto run = [&]<int kWidth>() {
        launch(context, gather_words<Word, kWidth>, thread_per_item(out.numel() / kWidth),
               addresses, context.use<Word>(values), context.use<Pack<Word, kWidth>>(out));
      };
      addresses.comes_in_fours() ? run.template operator()<4>() : run.template operator()<1>();
    });
    return out;
  }

  Tensor scatter_add(const Addressing& addressing, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    const Addresses addresses(context, addressing);
    const Shape shape = values_shape(addressing.to);
    if (stays_within_rows(addressing, values) && addresses.comes_in_fours() &&
        Floats(context, values).is_aligned_for(4)) {
      Tensor out = context.allocate(shape, values.dtype());
      launch(context, scatter_within_rows, warp_per_row(addressing.to), addresses.from,
             addresses.to, padded_row_count(addressing.to), addresses.col_index, {context, values},
             {context, out});
      return out;
    }
    const Tensor targets = context.allocate({1, values.numel(), 1}, DType::i64);
    launch(context, list_targets, thread_per_item(values.numel()), addresses,
           context.use<int64_t>(targets));
    const Tensor sums = indexing_kernels().scatter_add(nullptr, reshaped(values, targets.shape()),
                                                       targets, shape.numel());
    return reshaped(contiguous_as(sums, values.dtype()), shape);
  }

  Tensor last_sources(const Addressing& addressing) const override {
    const Context context(device_of(addressing));
    const Addresses addresses(context, addressing);
    Tensor sources = filled(values_shape(addressing.to), -1, DType::i64, context.device());
    launch(context, keep_last, thread_per_item(addresses.count), addresses,
           context.use<long long>(sources));
    return sources;
  }
};

}  // namespace

const SparseIndexingKernels& sparse_indexing_kernels() {
  static const SparseIndexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

// gather:       out[p] = values[t(p)]
// scatter_add:  out[t(p)] += values[p]
// where t(p) is the element that the stored position p names.
//
// Tiling: a thread takes one position, or four neighbours in a gather, and searches the layout
// again only when they name another block. A scatter lists t(p) and uses the dense kernel. Along
// the last axis, within_rows.cu is faster.
#include "core/kernels/sparse/indexing.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/scatter_add.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/sparse/indexing/within_rows.hpp"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/values.cuh"
#include "cuda/tile/words.cuh"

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

/// Elements that name the same one differ only along the axes that have an index.
int64_t most_terms_of(const Addressing& addressing) {
  const auto& from = impl_of(addressing.from);
  return (addressing.batch_index.defined() ? from.batch_count : 1) *
         (addressing.row_index.defined() ? from.rows() : 1) *
         (addressing.col_index.defined() ? from.longest_row * from.block_size : 1);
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
    if (auto gathered = gather_within_rows(addressing, values)) return *gathered;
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
    if (auto sums = scatter_add_within_rows(addressing, values)) return *sums;
    const Addresses addresses(context, addressing);
    const Shape shape = values_shape(addressing.to);
    const Tensor targets = context.allocate({1, values.numel(), 1}, DType::i64);
    launch(context, list_targets, thread_per_item(values.numel()), addresses,
           context.use<int64_t>(targets));
    const Tensor sums = cuda::scatter_add(nullptr, reshaped(values, targets.shape()), targets,
                                          shape.numel(), most_terms_of(addressing));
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

// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block n at (batch, row, col) and
// block size S; positions beyond the shape are padding. Also transposing, and moving pieces of
// blocks.
//
// Tiling: a thread moves one word, of 16 bytes where alignment allows, in each of a few rows, and
// every result is written in one pass. A transpose goes through shared memory, 4,096 elements at a
// time. Copied pieces have threads of their own; summed ones are walked by the target's threads.
#include "core/kernels/sparse/blocks.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/values.cuh"
#include "cuda/tile/words.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kLogRowsPerThread = 2;
constexpr int kRowsPerThread = 1 << kLogRowsPerThread;

/// A layout with its columns counted in words.
struct WordLayout : LayoutView {
  WordLayout(const Context& context, const Layout& layout, int elements_per_word)
      : LayoutView(context, layout),
        log_width(log_size - log2_of(elements_per_word)),
        log_strip(std::min(log_size, kLogRowsPerThread)) {
    cols /= elements_per_word;
  }

  __device__ int64_t offset(int64_t position, int i, int j) const {
    return (((position << log_size) + i) << log_width) + j;
  }

  int log_width;  ///< of a block
  int log_strip;  ///< of the rows that one thread takes
};

/// The source is a dense tensor with these strides, or values if `from_values`.
template <class Word>
__global__ void take_blocks(WordLayout layout, int64_t items, const Word* source,
                            std::array<int64_t, 3> strides, bool from_values, Word* values) {
  const int64_t item = item_index();
  if (item >= items) return;
  const int j = item & ((1 << layout.log_width) - 1);
  const int64_t stored_row = item >> layout.log_width << layout.log_strip;
  const int i = stored_row & (layout.size() - 1);
  const int64_t position = stored_row >> layout.log_size;
  const Block block = layout.block(position);
  const int64_t row = (block.row << layout.log_size) + i;
  const int64_t col = (block.col << layout.log_width) + j;
  source += from_values ? layout.offset(position, i, j)
                        : block.batch * strides[0] + row * strides[1] + col * strides[2];
  Word words[kRowsPerThread] = {};
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    if (r < layout.size() && row + r < layout.rows && col < layout.cols)
      words[r] = source[r * strides[1]];
  }
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    if (r < layout.size()) values[layout.offset(position, i + r, j)] = words[r];
  }
}

/// `strips` is the number of threads down one batch entry.
template <class Word>
__global__ void write_dense(WordLayout layout, int64_t items, int64_t strips, const Word* values,
                            Word fill, Word* dense) {
  const int64_t item = item_index();
  if (item >= items) return;
  const int64_t col = item % layout.cols;
  const int64_t batch = item / layout.cols / strips;
  const int64_t row = item / layout.cols % strips << layout.log_strip;
  const int position =
      layout.find(layout.row(batch, row >> layout.log_size), col >> layout.log_width);
  const int count = min(int64_t{1} << layout.log_strip, layout.rows - row);
  Word words[kRowsPerThread];
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    words[r] = fill;
    if (position < 0 || r >= count) continue;
    words[r] = values[layout.offset(position, (row & (layout.size() - 1)) + r,
                                    col & ((1 << layout.log_width) - 1))];
  }
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    if (r < count) dense[(batch * layout.rows + row + r) * layout.cols + col] = words[r];
  }
}

constexpr int kLogTransposedSide = 6;
constexpr int kTransposedElements = 1 << 2 * kLogTransposedSide;

/// A block of threads takes one 64×64 tile of a large block, or several whole small blocks.
template <class Word, bool kLarge>
__global__ void __launch_bounds__(kBlockThreads)
    transpose_blocks(const int32_t* sources, int64_t count, int log_size, const Word* in,
                     Word* out) {
  constexpr int kItems = kTransposedElements / kBlockThreads;
  __shared__ Word staged[kTransposedElements + kTransposedElements / 32];
  // For a large tile, indices then fold to constants.
  __builtin_assume(threadIdx.x < kBlockThreads);
  const int log_side = kLarge ? kLogTransposedSide : log_size;
  const int log_tiles = log_size - log_side;  // along one side of a block
  const auto low_bits = [](int64_t value, int bits) {
    return static_cast<int>(value) & ((1 << bits) - 1);
  };
  // Padding keeps the elements of a column in different banks.
  const auto slot = [&](int n) { return n + (n >> max(log_side, 5)); };

  const int64_t first_block = int64_t{blockIdx.x} * kTransposedElements >> 2 * log_size;
  const int top = low_bits(blockIdx.x >> log_tiles, log_tiles) << log_side;
  const int left = low_bits(blockIdx.x, log_tiles) << log_side;
  // Calls `f(element, its block, row, column)` for this thread's elements.
  const auto for_each = [&](auto f) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const int n = item * kBlockThreads + threadIdx.x;
      const int64_t block = first_block + (n >> 2 * log_side);
      if (kLarge || block < count)
        f(item, n, block, low_bits(n >> log_side, log_side), low_bits(n, log_side));
    }
  };
  Word words[kItems];
  for_each([&](int item, int, int64_t block, int i, int j) {
    words[item] =
        in[(int64_t{sources[block]} << 2 * log_size) + ((left + i) << log_size) + top + j];
  });
  for_each([&](int item, int n, int64_t, int, int) { staged[slot(n)] = words[item]; });
  __syncthreads();
  for_each([&](int, int n, int64_t block, int i, int j) {
    const int mirrored = (n >> 2 * log_side << 2 * log_side) + (j << log_side) + i;
    out[(block << 2 * log_size) + ((top + i) << log_size) + left + j] = staged[slot(mirrored)];
  });
}

/// Each piece has threads for the largest that it can be. Sizes count elements.
template <class Word>
__global__ void copy_rectangles(const Piece* pieces, int64_t items, int log_word, int log_source,
                                int log_target, const Word* in, Word* out) {
  const int64_t item = item_index();
  if (item >= items) return;
  const int log_side = min(log_source, log_target);
  const int64_t element = item << log_word;
  const Piece piece = pieces[element >> 2 * log_side];
  const int i = (element >> log_side) & ((1 << log_side) - 1);
  const int j = element & ((1 << log_side) - 1);
  if (i >= piece.height || j >= piece.width) return;
  const auto word_at = [&](int64_t block, int log_size, int row, int col) {
    return ((((block << log_size) + row + i) << log_size) + col + j) >> log_word;
  };
  out[word_at(piece.target, log_target, piece.target_row, piece.target_col)] =
      in[word_at(piece.source, log_source, piece.source_row, piece.source_col)];
}

/// Sums in double: one element may take thousands of terms in a row.
__global__ void sum_rectangles(const Piece* pieces, const int64_t* offsets, int64_t count,
                               int log_source, int log_target, Floats in, Floats out) {
  const int64_t element = item_index();
  if (element >= count) return;
  const int64_t target = element >> 2 * log_target;
  double total = 0;
  for (int64_t n = offsets[target]; n < offsets[target + 1]; ++n) {
    const Piece piece = pieces[n];
    const int i = ((element >> log_target) & ((1 << log_target) - 1)) - piece.target_row;
    const int j = (element & ((1 << log_target) - 1)) - piece.target_col;
    if (i < 0 || i >= piece.height || j < 0 || j >= piece.width) continue;
    total += in.get<double>(
        (((int64_t{piece.source} << log_source) + piece.source_row + i) << log_source) +
        piece.source_col + j);
  }
  out.set(element, total);
}

/// What must be a multiple of a word, for words to serve a layout.
uintptr_t alignment_of(const Layout& layout, const Tensor& x) {
  return (layout.block_size() | impl_of(layout).cols()) * element_size(x.dtype()) |
         address_of(x.data<void>());
}

Tensor take(const Tensor& source, const Layout& layout, bool from_values) {
  const Context context(source.device());
  Tensor values = context.allocate(values_shape(layout), source.dtype());
  const Shape& strides = source.strides();
  const int bytes = element_size(source.dtype());
  const uintptr_t alignment =
      strides[2] == 1 ? alignment_of(layout, source) | (strides[0] | strides[1]) * bytes : 1;
  with_word_type(source.dtype(), alignment, [&]<class Word>(Word) {
    const int per_word = sizeof(Word) / bytes;
    const WordLayout view(context, layout, per_word);
    const int64_t items = values.numel() / per_word >> view.log_strip;
    launch(context, take_blocks<Word>, thread_per_item(items), view, items,
           context.use<Word>(source), {strides[0] / per_word, strides[1] / per_word, strides[2]},
           from_values, context.use<Word>(values));
  });
  return values;
}

class Blocks : public BlockKernels {
  Tensor to_sparse(const Tensor& dense, const Layout& layout) const override {
    return take(dense, layout, false);
  }

  Tensor zero_padding(const Tensor& values, const Layout& layout) const override {
    return take(contiguous_of(values), layout, true);
  }

  Tensor to_dense(const Tensor& input, const Layout& layout, double fill) const override {
    const Context context(input.device());
    const auto& impl = impl_of(layout);
    const Tensor values = contiguous_of(input);
    Tensor dense = context.allocate({impl.batch_count, impl.rows(), impl.cols()}, values.dtype());
    with_word_type(values.dtype(), alignment_of(layout, values), [&]<class Word>(Word) {
      const int per_word = sizeof(Word) / element_size(values.dtype());
      const Tensor fill_word = filled({per_word}, fill, values.dtype(), Device::cpu());
      const WordLayout view(context, layout, per_word);
      const int64_t strips = ceil_div(view.rows, 1 << view.log_strip);
      const int64_t items = impl.batch_count * strips * view.cols;
      launch(context, write_dense<Word>, thread_per_item(items), view, items, strips,
             context.use<Word>(values), *static_cast<const Word*>(fill_word.data<void>()),
             context.use<Word>(dense));
    });
    return dense;
  }

  Tensor transpose(const Tensor& input, const Layout& layout) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = allocate_like(values);
    const LayoutView flipped(context, layout, true);
    with_word_type(values.dtype(), [&]<class Word>(Word) {
      launch(context,
             flipped.log_size >= kLogTransposedSide ? transpose_blocks<Word, true>
                                                    : transpose_blocks<Word, false>,
             {ceil_div(values.numel(), kTransposedElements)}, flipped.positions,
             layout.block_count(), flipped.log_size, context.use<Word>(values),
             context.use<Word>(result));
    });
    return result;
  }

  Tensor copy_pieces(const Tensor& input, const PieceTable& table) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = context.allocate(table.target_shape, values.dtype());
    if (!table.fills_target) fill(result, 0);
    const int64_t side = std::min(values.size(1), result.size(1));
    const int bytes = element_size(values.dtype());
    const uintptr_t alignment =
        (side | table.column_grain) * bytes | address_of(values.data<void>());
    with_word_type(values.dtype(), alignment, [&]<class Word>(Word) {
      const int log_word = log2_of(sizeof(Word) / bytes);
      const int64_t pieces = table.pieces.numel() * sizeof(int64_t) / sizeof(Piece);
      const int64_t items = pieces * side * side >> log_word;
      launch(context, copy_rectangles<Word>, thread_per_item(items),
             context.use<Piece>(table.pieces), items, log_word, log2_of(values.size(1)),
             log2_of(result.size(1)), context.use<Word>(values), context.use<Word>(result));
    });
    return result;
  }

  Tensor sum_pieces(const Tensor& input, const PieceTable& table) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = context.allocate(table.target_shape, values.dtype());
    launch(context, sum_rectangles, thread_per_item(result.numel()),
           context.use<Piece>(table.pieces), context.use<int64_t>(table.offsets), result.numel(),
           log2_of(values.size(1)), log2_of(result.size(1)), {context, values}, {context, result});
    return result;
  }
};

}  // namespace

const BlockKernels& block_kernels() {
  static const Blocks kernels;
  return kernels;
}

}  // namespace blksprs::cuda

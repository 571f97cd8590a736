// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block n at (batch, row, col) and
// block size S; positions beyond the shape are padding. Also transposing, and moving pieces of
// blocks.
//
// Tiling: a thread moves one word, of 16 bytes where alignment allows, in each of a few rows, and
// every result is written in one pass. A transpose goes through shared
// memory, 4,096 elements at a time. Copied pieces have threads of their own; summed ones are walked
// by the target's threads.
#pragma once

#include "core/kernels/sparse/blocks.cuh"
#include "cuda/sparse/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

constexpr int kRowsPerThread = 1 << WordLayout::kLogRowsPerThread;

/// The source is a dense tensor with these strides, or values if `from_values`.
template <class Word>
__global__ void take_blocks(WordLayout layout, int64_t items, const Word* source,
                            WordStrides strides, bool from_values, Word* values) {
  await_last_kernel();
  const int64_t item = item_index();
  if (item >= items) return;
  const int j = item & ((1 << layout.log_width) - 1);
  const int64_t stored_row = item >> layout.log_width << layout.log_strip;
  const int i = stored_row & (layout.size() - 1);
  const int64_t position = stored_row >> layout.log_size;
  const auto block = layout.block(position);
  const int64_t row = (block.row << layout.log_size) + i;
  const int64_t col = (block.col << layout.log_width) + j;
  source += from_values ? layout.offset(position, i, j)
                        : block.batch * strides.batch + row * strides.row + col * strides.col;
  Word words[kRowsPerThread] = {};
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    if (r < layout.size() && row + r < layout.rows && col < layout.cols)
      words[r] = source[r * strides.row];
  }
#pragma unroll
  for (int r = 0; r < kRowsPerThread; ++r) {
    if (r < layout.size()) values[layout.offset(position, i + r, j)] = words[r];
  }
}

/// `strips` is the number of threads down one batch entry.
template <class Word>
__global__ void write_dense(WordLayout layout, int64_t items, int64_t strips, const Word* values,
                            u128 fill_bits, Word* dense) {
  const Word fill = reinterpret_cast<const Word&>(fill_bits);
  await_last_kernel();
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
template <class = void>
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

}  // namespace blksprs::cuda

// What the launchers of the mma.sync kernels pass, and know of their tiles.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/gradients/summed_gradient.cuh"

namespace blksprs::cuda {

/// A block takes `rows` rows of the plan, and visits this many columns at a time.
constexpr TileShape mma_tile(int rows) { return {rows, std::min(rows, 64)}; }
/// About how many of those blocks a multiprocessor holds.
constexpr int resident_blocks(int rows) { return 256 / rows; }

// Some GPUs have too little shared memory for wide heads in large tiles.
constexpr int forward_shared_bytes(int size, TileShape tile, int bias_bytes) {
  return 2 * size * (tile.rows + 4 * tile.cols) + bias_bytes * tile.rows * tile.cols;
}
constexpr int query_pass_shared_bytes(int size, TileShape tile, int bias_bytes) {
  return forward_shared_bytes(size, tile, bias_bytes) + 2 * size * tile.rows;
}
constexpr int backward_shared_bytes(int size, TileShape tile) {
  return 2 * size * (2 * tile.rows + 4 * tile.cols) + (2 * tile.rows + 16) * tile.cols;
}

template <class T = void>
struct MmaForward : AttentionArguments<T> {
  Schedule schedule;
};

template <class T = void>
struct MmaBackward {
  /// The most columns of the gradients that a block holds.
  static constexpr int kWidestPart = 128;

  AttentionInputs<T> in;
  Schedule schedule;
  QuerySums work;
  MatrixStack<T> dout;
  SummedGradient<T> dk;
  SummedGradient<T> dv;
};

/// The keys in a tile of the decoding kernel.
constexpr int decoded_keys(int size) { return size <= 256 ? 32 : 16; }

template <class T = void>
struct Decoding {
  AttentionInputs<T> in;
  PageTable pages;
  Schedule schedule;
  /// The heads whose queries share blocks, and how many blocks those fill.
  int pack_heads;
  int pack_blocks;
  int64_t all_rows;
  int width;
  float* outs;
  float* log_sum_exps;
};

template <class T = void>
struct MmaQueryGradients {
  AttentionInputs<T> in;
  Schedule schedule;
  VectorWriter vectors;
  MatrixStack<T> out;
  MatrixStack<T> dout;
  MatrixStack<T> dq;
};

}  // namespace blksprs::cuda

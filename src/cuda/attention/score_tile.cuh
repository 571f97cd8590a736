// What the tensor-core kernels do to a warp's tile of scores.
#pragma once

#include "cuda/attention/arguments.cuh"

namespace blksprs::cuda {

constexpr float kLog2E = 1.44269504088896341F;

/// Sets the hidden scores to -∞. `mask` has a word for each of the warp's rows.
template <int kRows, int kCols>
__device__ void hide(tile::Accumulator<kRows, kCols>& scores, const uint64_t* mask) {
  uint64_t visible[kRows / 8];
#pragma unroll
  for (int r = 0; r < kRows / 8; ++r)
    visible[r] = __ldg(mask + scores.row(r)) >> scores.first_col();
  scores.for_each([&](float& score, int r, int c) {
    if ((visible[r] >> scores.col_step(c) & 1) == 0) score = -INFINITY;
  });
}

/// Which of a warp's 16 × kCols weights dropout keeps.
template <int kCols>
class KeptWeights {
 public:
  using Tile = tile::Accumulator<16, kCols>;

  /// The tile starts at (row, col) of the weights, or of their transpose if `rows` are keys.
  template <class T>
  __device__ KeptWeights(const AttentionInputs<T>& in, uint32_t head, PlanRows rows, int row,
                         int col)
      : scale_(in.kept_scale) {
    const bool transposed = rows == PlanRows::keys;
#pragma unroll 2
    for (int draw = 0; draw < kCols / 8; ++draw) {
      const int c = draw / 2 * 4 + draw % 2;  // c and c + 2 lie eight columns apart
      const int i = row + Tile::row(0);
      const int j = col + Tile::first_col() + Tile::col_step(c);
      const RandomWords words = transposed ? in.draw(head, j, i) : in.draw(head, i, j);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int down = corner / 2;
        const int across = corner % 2;
        const int word = transposed ? WeightDraw::word(8 * across, 8 * down)
                                    : WeightDraw::word(8 * down, 8 * across);
        bits_ |= uint32_t{words[word] >= in.dropout.threshold} << bit(down, c + 2 * across);
      }
    }
  }

  __device__ void apply(Tile& weights) const {
    weights.for_each([&](float& x, int r, int c) { x = bits_ >> bit(r, c) & 1 ? x * scale_ : 0; });
  }

 private:
  __device__ static int bit(int r, int c) { return r * Tile::kLaneCols + c; }

  uint32_t bits_ = 0;
  float scale_;
};

/// The running maximum and sum of each of a warp's rows, as tiles of scores go by.
template <int kRows>
class OnlineSoftmax {
 public:
  __device__ explicit OnlineSoftmax(float scale) : scale_(scale * kLog2E) {
#pragma unroll
    for (float& largest : largest_) largest = -INFINITY;
  }

  /// Turns scores into weights relative to the new maximum, and rescales the sums so far to it.
  template <int kCols, int kWidth>
  __device__ void absorb(tile::Accumulator<kRows, kCols>& scores,
                         tile::Accumulator<kRows, kWidth>& out) {
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      float largest = largest_[r];
#pragma unroll
      for (const float score : scores.values[r]) largest = fmaxf(largest, score);
      largest = reduce_lanes<4>(largest, [](float a, float b) { return fmaxf(a, b); });
      const float shift = largest == -INFINITY ? 0 : largest * scale_;
      // Not fused, so that an unchanged maximum gives a decay of exactly 1.
      const float decay = tile::fast_exp2(__fmul_rn(largest_[r], scale_) - shift);
      largest_[r] = largest;
      total_[r] *= decay;
#pragma unroll
      for (float& score : scores.values[r])
        total_[r] += score = tile::fast_exp2(score * scale_ - shift);
#pragma unroll
      for (float& sum : out.values[r]) sum *= decay;
    }
  }

  /// Normalises the sums, and writes the log-sum-exp of the first `rows` rows.
  template <int kWidth>
  __device__ void finish(tile::Accumulator<kRows, kWidth>& out, float* log_sum_exp, int rows) {
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      const float total = reduce_lanes<4>(total_[r], Plus());
      const float inverse = total == 0 ? 0 : 1 / total;
#pragma unroll
      for (float& sum : out.values[r]) sum *= inverse;
      if (out.first_col() == 0 && out.row(r) < rows) {
        log_sum_exp[out.row(r)] = (largest_[r] * scale_ + log2f(total)) / kLog2E;
      }
    }
  }

 private:
  float scale_;  // for powers of 2
  float largest_[kRows / 8];
  float total_[kRows / 8] = {};  // this lane's share
};

}  // namespace blksprs::cuda

// What the tensor-core kernels do to a warp's tile of scores.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/query_vectors.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

/// Sets the hidden scores to `hidden`. `visible(row, n)` gives a bit for each of a row's n-th 64
/// columns.
template <int kRows, int kCols, class Visible>
__device__ void hide_unless(tile::Accumulator<kRows, kCols>& scores, Visible visible,
                            float hidden = -INFINITY) {
  constexpr int kWords = TileShape{kRows, kCols}.words_per_row();
#pragma unroll
  for (int r = 0; r < kRows / 8; ++r) {
    uint64_t words[kWords];
    for (int n = 0; n < kWords; ++n) words[n] = visible(scores.row(r), n) >> scores.first_col();
#pragma unroll
    for (int c = 0; c < kCols / 4; ++c) {
      const int col = scores.col_step(c);
      const auto half = static_cast<uint32_t>(words[col / 64] >> (col & 32));
      if ((half & 1U << col % 32) == 0) scores.values[r][c] = hidden;
    }
  }
}

/// The same for a tile of the plan, in which the warp's rows start at `first_row`.
template <TileShape kShape, int kRows, int kCols>
__device__ void hide(tile::Accumulator<kRows, kCols>& scores, const Schedule& schedule,
                     PlannedTile tile, int first_row, float hidden = -INFINITY) {
  if (tile.mask == PlannedTile::kFull) return;
  hide_unless(
      scores, [&](int row, int n) { return schedule.mask_word(tile, kShape, first_row + row, n); },
      hidden);
}

/// Calls `f(value, entry)` on each of the tile's values, with its column's entry of a shared
/// vector.
template <int kCols, class F>
__device__ void with_column_entries(tile::Accumulator<16, kCols>& tile, uint32_t vector, F f) {
#pragma unroll
  for (int c = 0; c < kCols / 4; c += 2) {
    const auto pair = tile::shared_at<float2>(vector + (tile.first_col() + tile.col_step(c)) * 4);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      f(tile.values[r][c], pair.x);
      f(tile.values[r][c + 1], pair.y);
    }
  }
}

/// Sᵀ becomes Pᵀ, given each query's shift in shared memory. `unit` takes scores to
/// powers of 2.
template <int kCols>
__device__ void to_weights(tile::Accumulator<16, kCols>& scores, float unit, uint32_t shifts) {
  with_column_entries(scores, shifts,
                      [&](float& x, float shift) { x = tile::fast_exp2(x * unit - shift); });
}

/// dPᵀ becomes dSᵀ = Pᵀ ∘ (dPᵀ - δ), likewise.
template <int kCols>
__device__ void to_score_gradients(tile::Accumulator<16, kCols>& dp,
                                   const tile::Accumulator<16, kCols>& weights, uint32_t deltas) {
  with_column_entries(dp, deltas, [](float& x, float delta) { x -= delta; });
  dp.for_each([&](float& x, int r, int c) { x *= weights.values[r][c]; });
}

/// Calls `f(place, four)` for this lane's share of QuerySums, in a tile that starts at `start`.
template <int kSize, int kRows, int kCols, class F>
__device__ void for_each_four(const tile::Accumulator<kRows, kCols>& dq, float4* start, F f) {
  start += tile::lane_index();
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kCols / 8; ++n) {
      const float* upper = &dq.values[2 * m][2 * n];
      const float* lower = &dq.values[2 * m + 1][2 * n];
      f(start + (m * (kSize / 8) + n) * kWarpSize, float4{upper[0], upper[1], lower[0], lower[1]});
    }
  }
}

/// A factor for each of a warp's rows.
template <int kRows>
struct RowFactors {
  template <int kCols>
  __device__ void apply(tile::Accumulator<kRows, kCols>& sums) const {
    if (matter) sums.for_each([&](float& sum, int r, int) { sum *= values[r]; });
  }

  /// False if they are 1 throughout the warp.
  bool matter = true;
  float values[kRows / 8];
};

/// The softmax of a warp's rows, as tiles of scores go by. Weights are relative to a shift for each
/// row, which follows the row's maximum only in leaps. Most tiles then need no exchange between
/// lanes, and no rescaling.
template <int kRows>
class OnlineSoftmax {
 public:
  /// `unit` takes scores to powers of 2.
  __device__ explicit OnlineSoftmax(float unit) : unit_(unit) {
#pragma unroll
    for (float& shift : shifts_) shift = -FLT_MAX;
  }

  /// Turns scores into weights. Returns what carries sums of earlier weights over to the new
  /// shifts.
  template <int kCols>
  __device__ RowFactors<kRows> absorb(tile::Accumulator<kRows, kCols>& scores) {
    float largest[kRows / 8];
    bool any_leap = false;
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      largest[r] = scores.values[r][0];
#pragma unroll
      for (const float score : scores.values[r]) largest[r] = fmaxf(largest[r], score);
      largest[r] *= unit_;
      any_leap |= leaps(r, largest[r]);
    }
    RowFactors<kRows> decay{__any_sync(kAllLanes, any_leap) != 0, {}};
    if (decay.matter) {
#pragma unroll
      for (int r = 0; r < kRows / 8; ++r) {
        const float top = reduce_lanes<4>(largest[r], [](float a, float b) { return fmaxf(a, b); });
        const float shift = leaps(r, top) ? top : shifts_[r];
        totals_[r] *= decay.values[r] = tile::fast_exp2(shifts_[r] - shift);
        shifts_[r] = shift;
      }
    }
    scores.for_each([&](float& score, int r, int) {
      totals_[r] += score = tile::fast_exp2(score * unit_ - shifts_[r]);
    });
    return decay;
  }

  /// Takes in the softmax and the sums of other keys for the same rows.
  template <int kWidth>
  __device__ void merge(tile::Accumulator<kRows, kWidth>& sums, const OnlineSoftmax& other,
                        const tile::Accumulator<kRows, kWidth>& other_sums) {
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      const float shift = fmaxf(shifts_[r], other.shifts_[r]);
      const float own = tile::fast_exp2(shifts_[r] - shift);
      const float theirs = tile::fast_exp2(other.shifts_[r] - shift);
      shifts_[r] = shift;
      totals_[r] = own * totals_[r] + theirs * other.totals_[r];
#pragma unroll
      for (int c = 0; c < kWidth / 4; ++c)
        sums.values[r][c] = own * sums.values[r][c] + theirs * other_sums.values[r][c];
    }
  }

  /// Writes the log-sum-exp of the first `rows` rows. Returns what normalises the sums to `scale`,
  /// or NaN where the log-sum-exp is too large to be trusted.
  __device__ RowFactors<kRows> finish(float* log_sum_exp, int rows, float largest_trusted,
                                      float scale = 1) const {
    using Tile = tile::Accumulator<kRows, 16>;
    RowFactors<kRows> inverses;
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r) {
      const float total = reduce_lanes<4>(totals_[r], Plus());
      const float own = (shifts_[r] + __log2f(total)) * (1 / kLog2E);
      const bool sees_nothing = total == 0 && shifts_[r] == -FLT_MAX;
      inverses.values[r] = fabsf(own) < largest_trusted ? __fdividef(scale, total)
                           : sees_nothing               ? 0
                                                        : NAN;
      if (Tile::first_col() == 0 && Tile::row(r) < rows) log_sum_exp[Tile::row(r)] = own;
    }
    return inverses;
  }

  /// The same for a head's queries from `first` on.
  template <class T>
  __device__ RowFactors<kRows> finish(const AttentionArguments<T>& args, uint32_t head, int first,
                                      float scale = 1) const {
    return finish(args.log_sum_exp + args.index(head, first), args.in.q.rows() - first,
                  args.largest_trusted, scale);
  }

 private:
  /// Of 2. Far inside the range of f16.
  static constexpr float kLogLargestWeight = 4;

  __device__ bool leaps(int r, float top) const { return top > shifts_[r] + kLogLargestWeight; }

  float unit_;
  float shifts_[kRows / 8];       // in powers of 2
  float totals_[kRows / 8] = {};  // this lane's share
};

}  // namespace blksprs::cuda

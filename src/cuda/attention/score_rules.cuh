// How a tensor-core kernel gets from a warp's tile of products to weights, and back. A kernel is
// compiled once with each rule, so that the plain case pays for no option.
#pragma once

#include "cuda/attention/score_terms.cuh"
#include "cuda/attention/score_tile.cuh"

namespace blksprs::cuda {

/// Where a warp's tile starts, in the rows and columns of its plan. It may overhang the matrix.
struct TilePlace {
  uint32_t head;
  int row;
  int col;
};

/// Scores are scaled products.
class PlainRule {
 public:
  static constexpr bool kIsGeneral = false;
  struct CapSlopes {};

  PlainRule(const Context&, const AttentionProblem& problem)
      : scale_(static_cast<float>(problem.scale)) {}

  __device__ float scale() const { return scale_; }
  /// From what `adjust` leaves to scores in powers of 2.
  __device__ float unit() const { return scale_ * kLog2E; }
  __device__ float kept_scale() const { return 1; }

  template <PlanRows, class Tile>
  __device__ CapSlopes adjust(Tile&, TilePlace) const {
    return {};
  }
  template <class Tile>
  __device__ void drop(Tile&, TilePlace, float = 1) const {}

  template <class Tile>
  __device__ void to_weights(Tile& scores, uint32_t shifts) const {
    cuda::to_weights(scores, unit(), shifts);
  }
  template <class Tile>
  __device__ void to_product_gradients(Tile& dp, Tile& weights, CapSlopes, uint32_t deltas,
                                       TilePlace) const {
    to_score_gradients(dp, weights, deltas);
  }

 private:
  float scale_;
};

/// Which pair each of a lane's values belongs to.
template <PlanRows kRows, int kCols>
class LanePairs {
 public:
  using Tile = tile::Accumulator<16, kCols>;
  static constexpr bool kByQueries = kRows == PlanRows::queries;

  __device__ LanePairs(const TermsView<float>& terms, TilePlace place)
      : place_(place),
        rows_(kByQueries ? terms.queries : terms.keys),
        cols_(kByQueries ? terms.keys : terms.queries) {}

  /// Calls `f(value, r, query, key)`. Outside the matrix it names a pair on its edge.
  template <class F>
  __device__ void for_each(Tile& tile, F f) const {
#pragma unroll
    for (int c = 0; c < Tile::kLaneCols; ++c) {
      const int col =
          min(static_cast<uint32_t>(place_.col + Tile::first_col() + Tile::col_step(c)), cols_ - 1);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int row = min(place_.row + Tile::row(r), rows_ - 1);
        f(tile.values[r][c], r, kByQueries ? row : col, kByQueries ? col : row);
      }
    }
  }

  /// Calls `f(values, offset, stored)` for each kRun neighbours in a row. A 16×16 part of the tile
  /// lies in one block, which one lane looks up.
  template <int kRun, class F>
  __device__ void for_each_stored(Tile& tile, const PairOffsets& offsets, F f) const {
    const int own_col = place_.col + tile::lane_index() % (kCols / 16) * 16;
    int64_t own_start = -1;
    if (place_.row < rows_ && own_col >= 0 && own_col < cols_) {
      own_start = kByQueries ? offsets(place_.head, place_.row, own_col)
                             : offsets(place_.head, own_col, place_.row);
    }
    int64_t starts[kCols / 16];
#pragma unroll
    for (int n = 0; n < kCols / 16; ++n) starts[n] = __shfl_sync(kAllLanes, own_start, n);
    const int64_t down = kByQueries ? offsets.pitch() : 1;
    const int64_t across = kByQueries ? 1 : offsets.pitch();
#pragma unroll
    for (int c = 0; c < Tile::kLaneCols; c += kRun) {
      const int64_t start = starts[c / 4];
      const int col = Tile::first_col() + Tile::col_step(c % 4);
      const bool stored = start >= 0 && place_.col + c / 4 * 16 + col < cols_;
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        f(&tile.values[r][c], start + Tile::row(r) * down + col * across,
          stored && place_.row + Tile::row(r) < rows_);
      }
    }
  }

 private:
  TilePlace place_;
  int rows_;
  int cols_;
};

/// Which of a warp's 16 × kCols weights dropout keeps.
template <PlanRows kRows, int kCols>
class KeptWeights {
 public:
  using Tile = tile::Accumulator<16, kCols>;

  __device__ KeptWeights(const TermsView<float>& terms, TilePlace place) {
    constexpr bool kTransposed = kRows == PlanRows::keys;
#pragma unroll 2
    for (int draw = 0; draw < kCols / 8; ++draw) {
      const int c = draw / 2 * 4 + draw % 2;  // c and c + 2 lie eight columns apart
      const int i = place.row + Tile::row(0);
      const int j = place.col + Tile::first_col() + Tile::col_step(c);
      const RandomWords words =
          kTransposed ? terms.draw(place.head, j, i) : terms.draw(place.head, i, j);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int down = corner / 2;
        const int across = corner % 2;
        const int word = kTransposed ? WeightDraw::word(8 * across, 8 * down)
                                     : WeightDraw::word(8 * down, 8 * across);
        bits_ |= uint32_t{words[word] >= terms.dropout.threshold} << bit(down, c + 2 * across);
      }
    }
  }

  __device__ void apply(Tile& weights, float scale) const {
    weights.for_each([&](float& x, int r, int c) { x = bits_ >> bit(r, c) & 1 ? x * scale : 0; });
  }

 private:
  __device__ static int bit(int r, int c) { return r * Tile::kLaneCols + c; }

  uint32_t bits_ = 0;
};

/// Any of the score terms, and dropout, for tiles of 16 rows. T is q's type.
template <class T>
class GeneralRule {
 public:
  static constexpr bool kIsGeneral = true;
  template <int kCols>
  using Tile = tile::Accumulator<16, kCols>;
  /// Unset without a cap.
  template <int kCols>
  using CapSlopes = tile::RegisterTile<half, 16, kCols>;

  GeneralRule(const Context& context, const AttentionProblem& problem) : terms(context, problem) {}

  __device__ float scale() const { return terms.scale; }
  /// Exactly 1, so that a row's largest score minus itself is 0 even beside a bias of -1e30.
  __device__ float unit() const { return 1; }
  __device__ float kept_scale() const { return terms.kept_scale; }

  /// Products become scores, in powers of 2.
  template <PlanRows kRows, int kCols>
  __device__ CapSlopes<kCols> adjust(Tile<kCols>& scores, TilePlace place) const {
    const CapSlopes<kCols> slopes = scale_and_cap(scores);
    const LanePairs<kRows, kCols> pairs(terms, place);
    if (terms.bias) add_bias(scores, pairs);
#pragma unroll 1
    for (int n = 0; n < terms.relation_count; ++n) {
      pairs.for_each(scores, [&](float& x, int, int query, int key) {
        const int64_t offset = terms.product_offset(n, place.head, query, key);
        x += (offset >= 0 ? __ldg(terms.products + offset) : 0) * kLog2E;
      });
    }
    if (terms.slopes != nullptr) {
      const float slope = terms.slopes[place.head] * kLog2E;
      pairs.for_each(scores, [&](float& x, int, int query, int key) {
        x -= slope * terms.distance(query, key);
      });
    }
    return slopes;
  }

  /// For a tile by queries. Scaled weights could overflow f16, so forward scales its sums instead.
  template <int kCols>
  __device__ void drop(Tile<kCols>& weights, TilePlace place, float scale = 1) const {
    if (terms.dropout.active())
      KeptWeights<PlanRows::queries, kCols>(terms, place).apply(weights, scale);
  }

  /// Rounding a huge log-sum-exp can leave it below a score, but no weight is above 1.
  __device__ static float weight(float score, float shift) {
    return tile::fast_exp2(tile::at_most(score - shift, 0));
  }

  // The rest is for tiles by keys, with a vector in shared memory.

  template <int kCols>
  __device__ void to_weights(Tile<kCols>& scores, uint32_t shifts) const {
    with_column_entries(scores, shifts, [](float& x, float shift) { x = weight(x, shift); });
  }

  /// dPᵀ becomes the gradient of the scaled products, and Pᵀ what dropout leaves of it.
  template <int kCols>
  __device__ void to_product_gradients(Tile<kCols>& dp, Tile<kCols>& weights,
                                       const CapSlopes<kCols>& slopes, uint32_t deltas,
                                       TilePlace place) const {
    if (terms.dropout.active()) {
      const KeptWeights<PlanRows::keys, kCols> kept(terms, place);
      kept.apply(dp, terms.kept_scale);
      to_score_gradients(dp, weights, deltas);
      kept.apply(weights, terms.kept_scale);
    } else {
      to_score_gradients(dp, weights, deltas);
    }
    if (terms.cap == 0) return;
    dp.for_each([&](float& x, int r, int c) {
      const float2 pair = tile::unpack_pair<half>(slopes.pair(r, c / 2));
      x *= c % 2 == 0 ? pair.x : pair.y;
    });
  }

  TermsView<float> terms;

 private:
  /// tanh.approx is too coarse beside a large cap, and tanhf slow.
  __device__ static float fast_tanh(float x) {
    const float far = 1 - __fdividef(2, tile::fast_exp2(x * (2 * kLog2E)) + 1);
    return fabsf(x) < 0.0625F ? x - x * x * (1.0F / 3) * x : far;
  }

  template <int kCols>
  __device__ CapSlopes<kCols> scale_and_cap(Tile<kCols>& scores) const {
    CapSlopes<kCols> slopes(tile::Unset{});
    if (terms.cap == 0) {
      scores *= terms.scale * kLog2E;
      return slopes;
    }
    const float inner = __fdividef(terms.scale, terms.cap);
    scores.for_each([&](float& x, int, int) { x = fast_tanh(x * inner); });
    Tile<kCols> derivatives = scores;
    derivatives.for_each([](float& x, int, int) { x = 1 - x * x; });
    scores *= terms.cap * kLog2E;
    return CapSlopes<kCols>(derivatives);
  }

  template <PlanRows kRows, int kCols>
  __device__ void add_bias(Tile<kCols>& scores, const LanePairs<kRows, kCols>& pairs) const {
    const auto add_singly = [&](const auto* bias) {
      pairs.template for_each_stored<1>(
          scores, terms.bias_offsets, [&](float* x, int64_t offset, bool stored) {
            *x += (stored ? convert<float>(__ldg(bias + offset)) : 0) * kLog2E;
          });
    };
    const auto* halves = static_cast<const T*>(terms.bias.data);
    if (terms.bias.dtype == DType::f32) {
      add_singly(static_cast<const float*>(terms.bias.data));
    } else if constexpr (kRows == PlanRows::keys) {
      add_singly(halves);
    } else {
      pairs.template for_each_stored<2>(
          scores, terms.bias_offsets, [&](float* x, int64_t offset, bool stored) {
            const float2 pair = tile::unpack_pair<T>(
                stored ? __ldg(reinterpret_cast<const uint32_t*>(halves + offset)) : 0);
            x[0] += pair.x * kLog2E;
            x[1] += pair.y * kLog2E;
          });
    }
  }
};

}  // namespace blksprs::cuda

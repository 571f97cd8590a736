// How a tensor-core kernel gets from a warp's tile of products to weights, and back. A kernel is
// compiled once with each rule, so that the plain case pays for no option.
#pragma once

#include "cuda/attention/scores/bias_tile.cuh"
#include "cuda/attention/scores/score_tile.cuh"

namespace blksprs::cuda {

/// Scores are scaled products.
template <class T>
class PlainRule {
 public:
  static constexpr bool kIsGeneral = false;
  struct CapSlopes {};

  __device__ explicit PlainRule(const TermsView<float>& terms) : terms_(terms) {}

  __device__ float scale() const { return terms_.scale; }
  /// From what `adjust` leaves to scores in powers of 2.
  __device__ float unit() const { return scale() * kLog2E; }
  __device__ float kept_scale() const { return 1; }

  template <PlanRows, class Tile, class BiasReader = DirectBias>
  __device__ CapSlopes adjust(Tile&, TilePlace, BiasReader&& = {}) const {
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
  const TermsView<float>& terms_;
};

/// Which of a warp's 16 × kCols weights dropout keeps.
template <PlanRows kRows, int kCols>
class KeptWeights {
 public:
  using Tile = tile::Accumulator<16, kCols>;

  __device__ KeptWeights(const TermsView<float>& terms, TilePlace place) {
    constexpr bool kTransposed = kRows == PlanRows::keys;
    // The shuffles show that the lanes agree, so that Philox's keys stay in uniform registers.
    RandomStream random = terms.dropout.random.resolved();
    random = {__shfl_sync(kAllLanes, random.seed, 0), __shfl_sync(kAllLanes, random.offset, 0)};
#pragma unroll 2
    for (int draw = 0; draw < kCols / 8; ++draw) {
      const int c = draw / 2 * 4 + draw % 2;  // c and c + 2 lie eight columns apart
      const int i = place.row + Tile::row(0);
      const int j = place.col + Tile::first_col() + Tile::col_step(c);
      const RandomWords words =
          kTransposed ? terms.draw(random, place.head, j, i) : terms.draw(random, place.head, i, j);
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
  using CapSlopes = tile::RegisterTile<f16, 16, kCols>;

  __device__ explicit GeneralRule(const TermsView<float>& view) : terms(view) {}

  __device__ float scale() const { return terms.scale; }
  /// Exactly 1, so that a tile whose bias is -1e30 throughout still has finite weights.
  __device__ float unit() const { return 1; }
  __device__ float kept_scale() const { return terms.kept_scale; }

  /// Products become scores, in powers of 2. By queries, the reader is the warp's BiasStage.
  template <PlanRows kRows, int kCols, class BiasReader = DirectBias>
  __device__ CapSlopes<kCols> adjust(Tile<kCols>& scores, TilePlace place,
                                     BiasReader&& reader = {}) const {
    const CapSlopes<kCols> slopes = scale_and_cap(scores);
    const LanePairs<kRows, kCols> pairs(terms, place);
    const auto add_bias = [&](const auto* bias) {
      reader.add(scores, pairs, terms.bias_offsets, bias, kLog2E);
    };
    if (terms.bias && terms.bias.dtype == ElementType::f32) {
      add_bias(static_cast<const float*>(terms.bias.data));
    } else if (terms.bias) {
      add_bias(static_cast<const T*>(terms.bias.data));
    }
#pragma unroll 1
    for (int n = 0; n < terms.relation_count; ++n) {
      pairs.for_each(scores, [&](float& x, int, int query, int key) {
        const auto [offset, valid] = terms.related(n, place.head, query, key);
        const float product = __ldg(terms.products + offset);
        x = fmaf(valid ? product : 0, kLog2E, x);
      });
    }
    if (terms.slopes != nullptr) {
      const float slope = terms.slopes[place.head] * kLog2E;
      pairs.for_each_distance(scores,
                              [&](float& x, int, float distance) { x -= slope * distance; });
    }
    return slopes;
  }

  /// For a tile by queries. Scaled weights could overflow f16, so forward scales its sums instead.
  template <int kCols>
  __device__ void drop(Tile<kCols>& weights, TilePlace place, float scale = 1) const {
    if (terms.dropout.active())
      KeptWeights<PlanRows::queries, kCols>(terms, place).apply(weights, scale);
  }

  /// Rounding a log-sum-exp can leave it below a score, but no weight is above 1.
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
      const float2 pair = tile::unpack_pair<f16>(slopes.pair(r, c / 2));
      x *= c % 2 == 0 ? pair.x : pair.y;
    });
  }

  const TermsView<float>& terms;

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
};

}  // namespace blksprs::cuda

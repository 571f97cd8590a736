// What forward and backward do alike: they gather each step's tiles, score its pairs, and leave
// shares.
#pragma once

#include "cuda/attention/scores/score.cuh"
#include "cuda/attention/scores/visibility.cuh"
#include "cuda/attention/selected/tasks.cuh"
#include "cuda/tile/block_products.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class Element, SelectedTiling kOwn, bool kOnWgmma, class ScoreType>
struct Tiling {
  using T = Element;
  using Score = ScoreType;
  using Products = BlockProducts<T, kOnWgmma>;
  template <int kRows, int kCols>
  using Tile = typename Products::template Tile<kRows, kCols>;
  static constexpr SelectedTiling kTiling = kOwn;
  static constexpr bool kByKeys = kOwn.by_keys;
  static constexpr bool kHoldsRows = kOwn.holds_rows();
  static constexpr int kRows = kOwn.tile.rows;
  static constexpr int kKeys = kOwn.tile.cols;
  static constexpr int kSize = kOwn.head.size;
  static constexpr int kValueCols = kOwn.value_cols();
  static constexpr bool kIsPlain = kOwn.is_plain;
  static constexpr int kStages = kOwn.stages(kLimits);
  using Task = std::conditional_t<kByKeys, TaskByKeys<kOwn.tile>, TaskByQueries<kOwn.tile>>;
  using Scores = Accumulator<16, kKeys>;
  /// Gathered rows have no slices of terms, so a score that has terms takes its exact form.
  static constexpr bool kIsFast = sizeof(T) == 2 && !Score::kTraits.has_terms;
  using Targets =
      std::conditional_t<kIsFast, typename Score::FastTargets, typename Score::ExactTargets>;
  using Factors = typename Products::template Factors<kKeys>;
};

template <class C>
constexpr Footprint kFootprint = C::kTiling.footprint(kLimits);

/// The first of the grid layer's `kCount` columns. The last layers may overlap.
template <int kCount, int kAll>
__device__ int first_summed_col() {
  return kCount == kAll ? 0 : min(static_cast<int>(blockIdx.y) * kCount, kAll - kCount);
}

/// A step's tiles. Those that stay have one stage, and the others a ring.
template <class C>
struct StepTiles {
  using Queries = typename C::template Tile<C::kRows, C::kSize>;
  using Keys = typename C::template Tile<C::kKeys, C::kSize>;
  static constexpr int kQueryBytes = C::kTiling.query_bytes();
  static constexpr int kKeyBytes = C::kTiling.key_bytes();
  static constexpr int kQueryStages = C::kByKeys ? C::kStages : 1;
  static constexpr int kKeyStages = C::kByKeys ? 1 : C::kStages;
  static constexpr int kBytes = kQueryStages * kQueryBytes + kKeyStages * kKeyBytes;

  __device__ explicit StepTiles(uint32_t step)
      : StepTiles(shared_memory() + step % kQueryStages * kQueryBytes,
                  shared_memory() + kQueryStages * kQueryBytes + step % kKeyStages * kKeyBytes) {}
  __device__ StepTiles(uint32_t of_queries, uint32_t of_keys)
      : q(of_queries), dout(of_queries + Queries::kBytes), k(of_keys), v(of_keys + Keys::kBytes) {}

  Queries q;
  /// Only backward has room for it.
  typename C::template Tile<C::kRows, C::kValueCols> dout;
  Keys k;
  typename C::template Tile<C::kKeys, C::kValueCols> v;
};

/// Starts copying each warp's rows.
template <int kCols, class Tile, class T>
__device__ void gather_queries(const Tile& tile, const MatrixStack<T>& source, Row row) {
  gather_rows<16, kCols>(tile, 16 * warp_index(), source[row.head].at(row.query, 0), row.exists(),
                         source.cols());
}

/// What a lane knows of a step. Making it only starts the loads.
template <class C>
class Step {
  using Task = typename C::Task;
  using Scores = typename C::Scores;
  static constexpr ScoreTraits kTraits = C::Score::kTraits;
  static constexpr int kCount = 2 * Scores::kLaneCols;
  static constexpr int kWords = C::kTiling.tile.words_per_row();

 public:
  Step() = default;
  __device__ Step(const Task& task, int step, const typename Task::Lookup& found)
      : own_row(task.row(step, found)), keys(task.keys(step, found)) {
#pragma unroll
    for (int n = 0; n < kWords; ++n) visible_[n] = task.visible(step, found, n);
  }

  /// From the lane that describes the row r of this lane's sums.
  template <class Value>
  __device__ static Value of_row(int r, Value own) {
    return __shfl_sync(kAllLanes, own, Scores::row(r));
  }

  /// For the plain score. Rows that do not exist count for nothing anyway.
  __device__ void hide(Scores& products) const {
    constexpr uint64_t kAll = bit_range(0, C::kKeys);
    if (__any_sync(kAllLanes, (visible_[0] & visible_[kWords - 1] & kAll) != kAll))
      visible_bits().hide(products, -INFINITY);
  }

  struct Pair {
    int r;
    int c;
    Row row;
    int key;
    bool is_visible;
    /// By dropout.
    bool is_kept;
  };

  /// Calls `f(pair, what the score gives for it)`. A bad index gives NaN, so that the redo finds
  /// it.
  template <class F>
  __device__ void for_each(const typename C::Score& score, const Scores& products, F f) const {
    Row rows[2];
    for (int r = 0; r < 2; ++r)
      rows[r] = {of_row(r, own_row.head), of_row(r, own_row.query), of_row(r, own_row.share)};
    const auto sees = visible_bits();
    const uint64_t kept = kept_bits(score, rows);
    // Unless all are unrolled, the tiles that f indexes lie in memory.
#pragma unroll(kTraits.is_short ? kCount : 1)
    for (int n = 0; n < kCount; ++n) {
      const int r = n / Scores::kLaneCols;
      const int c = n % Scores::kLaneCols;
      const Row row = r == 0 ? rows[0] : rows[1];
      const int key = kTraits.is_given ? key_at(c) : 0;
      const auto scored = score_of(score, products.values[r][c], row, key);
      f(Pair{r, c, row, key, sees(r, c) && row.exists(), (kept >> n & 1) != 0}, scored);
    }
  }

  Row own_row;
  typename Task::Keys keys;
  /// In backward, of that row.
  float shift = 0;
  float delta = 0;

 private:
  __device__ auto visible_bits() const {
    return VisibleBits<16, C::kKeys>(
        [&](int row, int n) { return __shfl_sync(kAllLanes, visible_[n], row); });
  }

  __device__ static auto score_of(const typename C::Score& score, float product, Row row, int key) {
    ExactPair<float> pair(score, product, row.head, row.query, key);
    if constexpr (C::kIsFast) {
      struct FastPair : PairVariables<float>, Unchecked {
        Scaled score;
      } fast{pair, {}, {product, score.scale.as()}};
      return score.fast(fast);
    } else {
      auto scored = score.exact(pair);
      if (pair.has_fault()) scored.value = NAN;
      return scored;
    }
  }

  __device__ int key_at(int c) const {
    return max(keys(Scores::first_col() + Scores::col_step(c)), 0);
  }

  __device__ uint64_t kept_bits(const typename C::Score& score, const Row (&rows)[2]) const {
    if constexpr (!kTraits.drops) return ~uint64_t{0};
    const RandomStream random = score.dropout.random();
    uint64_t bits = 0;
    if constexpr (C::kByKeys && C::kKeys >= 64) {
      if (keys.first % 16 == 0) return kept_in_whole_words(score, random, rows);
    }
    uint32_t word = 0;
#pragma unroll 1
    for (int n = 0, last = 0; n < kCount; ++n) {
      const Row row = n < Scores::kLaneCols ? rows[0] : rows[1];
      const int key = key_at(n % Scores::kLaneCols);
      if (n % Scores::kLaneCols == 0 || key / 16 != last / 16)
        word = score.dropout.word(random, row.head, row.query, last = key);
      bits |= uint64_t{word >> WeightDropout::bit(row.query, key) & 1} << n;
    }
    return bits;
  }

  /// Each 16 columns are then one word of a row, and the lanes of a quad draw four of those at
  /// once.
  __device__ uint64_t kept_in_whole_words(const typename C::Score& score,
                                          const RandomStream& random, const Row (&rows)[2]) const {
    uint64_t bits = 0;
#pragma unroll 1
    for (int first = 0; first < kCount; first += 16) {
      const Row row = first < Scores::kLaneCols ? rows[0] : rows[1];
      const int key = keys.first + first % Scores::kLaneCols * 4 + lane_index() % 4 * 16;
      const uint32_t own = score.dropout.word(random, row.head, row.query, key);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const uint32_t word =
            __shfl_sync(kAllLanes, own, n, 4) >> WeightDropout::bit(row.query, Scores::first_col());
        bits |= uint64_t{(word & 3) | (word >> 2 & 12)} << (first + 4 * n);
      }
    }
    return bits;
  }

  uint64_t visible_[kWords];
};

/// Goes through a task's steps. `fetch_queries(tiles, step)` starts copying a step's rows.
/// `visit(index, tiles, step, fetch_later)` works on one, and calls that function when it has time.
template <class C, class FetchQueries, class Visit>
__device__ void for_each_step(const typename C::Task& task,
                              const AttentionInputs<typename C::T>& in, int first_value_col,
                              FetchQueries fetch_queries, Visit visit) {
  constexpr int kWarpKeys = 16 * C::kKeys / C::kRows;
  constexpr int kAhead = std::max(C::kStages - 1, 1);
  const int steps = task.steps();
  if (steps == 0) return;
  const auto k = in.keys_of(task.first_head());
  const auto v = in.values_of(task.first_head()).from(0, first_value_col);
  const auto fetch_keys = [&](const StepTiles<C>& tiles, const Step<C>& step) {
    const int first = kWarpKeys * warp_index();
    const int key = step.keys(first + lane_index() % kWarpKeys);
    gather_rows<kWarpKeys, C::kSize>(tiles.k, first, k.at(key, 0), key >= 0, k.cols);
    gather_rows<kWarpKeys, C::kValueCols>(tiles.v, first, v.at(key, 0), key >= 0, v.cols);
  };
  typename C::Task::Lookup found = task.look_up(0);
  Step<C> staying(task, 0, found);
  C::kByKeys ? fetch_keys(StepTiles<C>(0), staying) : fetch_queries(StepTiles<C>(0), staying);
  const auto begin = [&](int index) {
    Step<C> step(task, index, found);
    found = task.look_up(index + 1);
    step.shift = staying.shift;
    step.delta = staying.delta;
    if (index < steps)
      C::kByKeys ? fetch_queries(StepTiles<C>(index), step) : fetch_keys(StepTiles<C>(index), step);
    commit_copies();
    return step;
  };

  Step<C> begun[kAhead];
#pragma unroll
  for (int n = 0; n < kAhead; ++n) begun[n] = begin(n);
#pragma unroll 1
  for (int index = 0; index < steps; ++index) {
    const Step<C> step = begun[0];
#pragma unroll
    for (int n = 1; n < kAhead; ++n) begun[n - 1] = begun[n];
    if (C::kHoldsRows && index > 0) {
      await_own_copies();
    } else {
      C::Products::template meet_after_copies<kAhead - 1>();
    }
    visit(index, StepTiles<C>(index), step, [&] { begun[kAhead - 1] = begin(index + kAhead); });
  }
}

/// A lane writes its part of row r to a share, unless that is negative, in the columns from `first`
/// up to `end`.
template <class T, int kCols>
__device__ void write_share(const Shares<T>& shares, int share, int first, int end,
                            const Accumulator<16, kCols>& sums, int r) {
  constexpr int kWordCols = 4 / sizeof(T);
  T* target = shares.at(share, first + 4 * sums.first_col());
#pragma unroll
  for (int col = 0; col < kCols;
       col += Shares<T>::kGrain, target += Shares<T>::kGrain << shares.are_paired) {
#pragma unroll
    for (int n = 0; n < 8; n += 4 * kWordCols) {
      const auto word = [&](int index) {
        const float* own = &sums.values[r][col / 4 + n + index * kWordCols];
        return sizeof(T) == 2 ? pack_pair<T>(own[0], own[kWordCols - 1]) : __float_as_uint(own[0]);
      };
      store_streaming(target + n, {word(0), word(1), word(2), word(3)},
                      share >= 0 && first + col < end);
    }
  }
}

}  // namespace blksprs::cuda

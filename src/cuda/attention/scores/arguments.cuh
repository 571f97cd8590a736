// What the host passes to every attention kernel as its score parameter.
#pragma once

#include "core/kernels/attention/attention.cuh"
#include "cuda/expr/words.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/batch_offsets.cuh"

namespace blksprs::cuda {

/// What a part of a score depends on, beside the head. Those of the first four places are *terms*:
/// the tensor-core kernels read them from tables, which are filled beforehand.
enum class Place { head, query, key, distance, pair, bias };
constexpr int kTermPlaces = 4;

/// Where a bias, or its gradient, keeps each pair.
class PairOffsets {
 public:
  PairOffsets() = default;
  /// For `values` with adjacent columns, that stand for the problem's bias.
  PairOffsets(const Context& context, const AttentionProblem& problem, const Tensor& values);

  /// -1 in an absent block.
  __device__ int64_t operator()(uint32_t head, int query, int key) const {
    const int64_t batch = batch_(head);
    return layout_.offsets != nullptr ? layout_.offset_of(batch, query, key)
                                      : batch + query * pitch_ + key;
  }
  /// From one query to the next, inside a block.
  __device__ int64_t pitch() const { return pitch_; }

 private:
  BatchOffsets batch_;  // to a layout's batch index, or a dense tensor's offset
  LayoutView layout_;
  int64_t pitch_ = 0;
};

/// A number in both compute types.
struct Factor {
  template <class Scalar = float>
  __device__ Scalar as() const {
    return std::is_same_v<Scalar, double> ? wide : narrow;
  }

  double wide;
  float narrow;
};

struct ScoreArguments {
  /// Terms are padded to whole tiles, with the values on the matrix's edge.
  static constexpr int kPadding = 128;
  /// A head's one value is repeated, since TMA copies no less.
  static constexpr int kHeadEntries = 16;

  /// Of a term, for one head.
  constexpr uint32_t entries(Place place) const {
    if (place == Place::head) return kHeadEntries;
    return (place != Place::key ? padded_queries : 0) + (place != Place::query ? padded_keys : 0);
  }
  __device__ int64_t entry(Place place, uint32_t head, uint32_t query, uint32_t key) const {
    const uint32_t within = place == Place::query      ? query
                            : place == Place::key      ? key
                            : place == Place::distance ? query - key + padded_keys
                                                       : 0;
    return uint64_t{head} * entries(place) + within;
  }

  Factor scale;
  Factor kept_scale;
  WeightDropout dropout{{}, 0, 0};
  /// Of one batch entry.
  uint32_t heads;
  int queries;
  int keys;
  uint32_t padded_queries;
  uint32_t padded_keys;
  FaultChannel faults{};
  const void* bias = nullptr;
  PairOffsets bias_offsets{};
  /// In the compute type if it is shared, and else in that of the bias.
  void* dbias = nullptr;
  PairOffsets dbias_offsets{};
  bool dbias_is_shared = false;
};

constexpr int kMostNearWords = 128;

/// A kernel takes only as many of the launcher's words as its score has.
template <int kWords = kMostNearWords>
struct ScoreWith : ScoreArguments, Words<kWords> {
  using PassedAs = ScoreWith<>;
};
using AnyScore = ScoreWith<>;

/// What decides on a kernel and its tiles.
struct ScoreTraits {
  constexpr bool is_plain() const { return !is_given && !drops && softmax; }
  /// Then the weights alone carry the gradient, and stay in f32 until it is known.
  constexpr bool is_additive() const { return has_unit_slope && softmax; }
  /// Whether a pass by keys can sum its gradients.
  constexpr bool learns_by_keys() const { return learns && is_additive() && !learns_by_pairs; }
  /// Whether it needs no shared memory and no call.
  constexpr bool is_light() const { return bias_bytes == 0 && !is_heavy; }

  /// Whether it is other than the scaled product.
  bool is_given = false;
  bool softmax = true;
  bool drops = false;
  /// Whether the derivative by the scaled product is always 1.
  bool has_unit_slope = true;
  bool has_terms = false;
  /// How many indices of its lookups may be the same throughout a tile, as a clamped distance is.
  int steady_indices = 0;
  /// Of an element; 0 without a bias.
  int bias_bytes = 0;
  /// Whether the bias or a table learns.
  bool learns = false;
  /// Whether one of those does so outside a term.
  bool learns_by_pairs = false;
  /// Whether a table's Sums may have exact parts.
  bool may_sum_exactly = false;
  /// Whether a pair takes so many instructions that its code is called, and not copied for each of
  /// a thread's values. That keeps compiling quick, and rules out wgmma, which would gain little.
  bool is_heavy = false;
  /// Whether even the whole expression, terms included, is short enough to be copied so.
  bool is_short = true;
};

}  // namespace blksprs::cuda

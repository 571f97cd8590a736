// All that turns a pair's product into its weight, and the terms' gradients, one pair at a time.
#pragma once

#include "core/kernels/attention/attention.cuh"
#include "core/runtime/philox.cuh"
#include "core/tensor/strided_loop.cuh"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Where a bias, or its gradient, keeps each pair.
class PairOffsets {
 public:
  /// A bias that is the same for all keys has this many columns, which repeat.
  static constexpr int kEqualCols = 16;

  PairOffsets() = default;
  /// For `values` with adjacent columns, that stand for the terms' bias.
  PairOffsets(const Context& context, const AttentionProblem& problem, const Tensor& values);

  /// -1 in an absent block.
  __device__ int64_t operator()(uint32_t head, int query, int key) const {
    const int64_t batch = batch_.offsets(head)[0];
    return layout_.offsets != nullptr ? layout_.offset_of(batch, query, key)
                                      : batch + query * pitch_ + (key & key_bits_);
  }
  /// From one query to the next, inside a block.
  __device__ int64_t pitch() const { return pitch_; }

 private:
  StridedLoop<1> batch_;  // to a layout's batch index, or a dense tensor's offset
  LayoutView layout_;
  int64_t pitch_ = 0;
  int key_bits_ = ~0;
};

/// A problem's scale, ScoreTerms and dropout. Scalar is the compute type.
template <class Scalar>
struct TermsView {
  TermsView(const Context& context, const AttentionProblem& problem);

  struct Score {
    Scalar value;
    Scalar cap_slope = 1;
  };
  /// The same to the last bit in every kernel, or a huge one would get another weight in backward.
  __device__ Score score(Scalar product, uint32_t head, int query, int key) const {
    Score score{rounded_product(product, scale)};
    if (cap > 0) {
      const Scalar capped = ::tanh(score.value / cap);
      score = {rounded_product(cap, capped), 1 - capped * capped};
    }
    if (const int64_t at = bias ? bias_offsets(head, query, key) : -1; at >= 0)
      score.value += bias.get<Scalar>(at);
    for (int n = 0; n < relation_count; ++n) {
      if (const auto [at, valid] = related(n, head, query, key); valid) score.value += products[at];
    }
    if (slopes != nullptr) score.value -= rounded_product(slopes[head], distance(query, key));
    return score;
  }

  __device__ Scalar distance(int query, int key) const {
    return abs(query + (keys - queries) - key);
  }

  struct Related {
    /// Among the products.
    int64_t offset;
    bool valid;
  };
  /// What the n-th relation picks for a pair.
  __device__ Related related(int n, uint32_t head, int query, int key) const {
    const int64_t sequence = int64_t{head} * relation_count + n;
    const int64_t a = __ldg(query_coordinates + sequence * queries + query);
    const int64_t b = __ldg(key_coordinates + sequence * keys + key);
    const RelationRows& rows = relations[n];
    const auto difference = static_cast<int64_t>(static_cast<uint64_t>(a) - b);
    const int64_t start = (int64_t{head} * queries + query) * table_rows + rows.first - rows.lo;
    const bool query_valid = a != RelationRows::kInvalid;
    const bool key_valid = b != RelationRows::kInvalid;
    return {start + min(max(difference, rows.lo), rows.hi), query_valid && key_valid};
  }

  /// The random words of the four weights that share (query, key)'s.
  __device__ RandomWords draw(const RandomStream& resolved, uint32_t head, int query,
                              int key) const {
    return resolved(WeightDraw::position(head, queries, keys, query, key));
  }

  __device__ Scalar dropout_factor(uint32_t head, int query, int key) const {
    if (!dropout.active()) return 1;
    const RandomWords words = draw(dropout.random.resolved(), head, query, key);
    return words[WeightDraw::word(query, key)] < dropout.threshold ? 0 : kept_scale;
  }

  Scalar scale;
  Scalar cap;
  Scalar kept_scale;
  DropoutRule dropout;
  bool any;
  int queries;
  int keys;
  Floats bias;
  PairOffsets bias_offsets;
  const Scalar* slopes;
  const Scalar* products;
  const int64_t* query_coordinates;
  const int64_t* key_coordinates;
  int64_t table_rows;
  int relation_count;
  RelationRows relations[kMostRelations];
};

/// A problem's TermGradients.
template <class Scalar>
struct TermSums {
  TermSums(const Context& context, const AttentionProblem& problem, const TermGradients& gradients);

  /// Calls `launch(first head, heads)` once or, if heads must add in a fixed order, for each.
  template <class Launch>
  void in_ordered_parts(bool fixed_order, int64_t all_heads, Launch launch) const {
    const int64_t together = dbias_is_shared && fixed_order ? 1 : all_heads;
    for (int64_t head = 0; head < all_heads; head += together)
      launch(static_cast<uint32_t>(head), together);
  }

  __device__ bool any() const { return dbias || dproducts != nullptr || dslopes != nullptr; }

  __device__ void add(const TermsView<Scalar>& terms, Scalar ds, uint32_t head, int query,
                      int key) const {
    if (const int64_t at = dbias ? dbias_offsets(head, query, key) : -1; at >= 0) {
      if (dbias_is_shared) {
        atomicAdd(static_cast<Scalar*>(dbias.data) + at, ds);
      } else {
        dbias.set(at, ds);
      }
    }
    for (int n = 0; dproducts != nullptr && n < terms.relation_count; ++n) {
      if (const auto [at, valid] = terms.related(n, head, query, key); valid)
        atomicAdd(dproducts + at, ds);
    }
    if (dslopes != nullptr)
      atomicAdd(dslopes + int64_t{head} * terms.queries + query, -ds * terms.distance(query, key));
  }

  Floats dbias;
  PairOffsets dbias_offsets;
  bool dbias_is_shared;
  Scalar* dproducts;
  Scalar* dslopes;
};

}  // namespace blksprs::cuda

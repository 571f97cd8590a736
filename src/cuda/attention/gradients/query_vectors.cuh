// What the tensor-core backward kernels keep for each query.
#pragma once

#include "cuda/tile/matrix_stack.cuh"

namespace blksprs::cuda {

/// In one pass, blocks that own keys add to dQ. In two, dQ has a pass of its own before theirs.
enum class Passes { one, two };

/// Two numbers for each query. Heads are padded to whole tiles.
struct QueryVectors {
  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * queries + query;
  }

  /// Asks for the redo, unless a warp's tiles of gradients are finite.
  template <class... Tiles>
  __device__ void check(const Tiles&... gradients) const {
    if (!(is_finite(gradients) & ...)) *needs_redo = 1;
  }

  int queries;
  /// What is subtracted from scores in powers of 2. It is +∞ where a query sees nothing or is left
  /// to the redo, so that the weights are 0.
  float* shifts;
  /// rowsum(dO ∘ O) - dL. For a query that is left to the redo it is NaN, which marks every row of
  /// dQ and dK that the query reaches.
  float* deltas;
  uint32_t* needs_redo;
};

/// Where the vectors come from, and where they go.
struct VectorWriter : QueryVectors {
  struct Entry {
    float shift;
    float delta;
  };

  /// L and dL.
  struct Totals {
    float value;
    float gradient;
  };

  /// The query may lie in the padding, or beyond it. Call it early, so that other work hides the
  /// loads.
  __device__ Totals totals(uint32_t head, int query) const {
    const bool is_real = query < real_queries;
    const int64_t row = int64_t{head} * real_queries + query;
    return {is_real ? log_sum_exp[row] : -INFINITY,
            is_real && dlog_sum_exp != nullptr ? dlog_sum_exp[row] : 0};
  }

  /// `dot` is rowsum(dO ∘ O).
  __device__ Entry entry(Totals total, float dot) const {
    const bool is_trusted = fabsf(total.value) < largest_trusted;
    const bool sees_nothing = total.value == -INFINITY;
    return {is_trusted ? total.value * kLog2E : INFINITY,
            (is_trusted | sees_nothing) ? dot - total.gradient : NAN};
  }

  __device__ void write(uint32_t head, int query, Entry entry) const {
    shifts[index(head, query)] = entry.shift;
    deltas[index(head, query)] = entry.delta;
    if (dsinks == nullptr || query >= real_queries) return;
    dsinks[int64_t{head} * real_queries + query] =
        -exp2f(sinks[head] * kLog2E - entry.shift) * entry.delta;
    if (entry.delta != entry.delta) *needs_redo = 1;  // the query may see nothing but its sink
  }

  int real_queries;
  float largest_trusted;
  const float* log_sum_exp;
  const float* dlog_sum_exp;  ///< may be null
  const float* sinks;
  float* dsinks;  ///< each query's share; may be null
};

/// What a backward in one pass adds up for each query, beside the vectors that it reads.
struct QuerySums : QueryVectors {
  /// Heads are padded to a multiple of this many queries.
  static constexpr int kPadding = 128;

  /// From a query that is a multiple of 16 and a column that is one of 8.
  __device__ float4* sums_at(int size, uint32_t head, int query, int col) const {
    return dq_sums + index(head, query) * (size / 4) + col / 8 * kWarpSize;
  }

  /// dQ / scale, in tiles of 16×8, each as the four sums of lane 0, of lane 1, and so on. A warp's
  /// atomic additions then fall on adjacent addresses.
  float4* dq_sums;
};

/// How far the work on a head has come.
struct HeadProgress {
  /// These count units. Those that are claimed for rounding are done when the main kernel ends.
  uint32_t claimed_to_prepare;
  uint32_t prepared;
  uint32_t claimed_to_round;
  /// The tasks of the main kernel whose shares are in the sums.
  uint32_t ended_tasks;
};

/// What query_chores.cuh works on.
template <class T = void>
struct QueryChores {
  static constexpr int kUnit = 16;

  __device__ uint32_t units() const { return work.queries / kUnit; }

  MatrixStack<T> out;
  MatrixStack<T> dout;
  MatrixStack<T> dq;
  VectorWriter vectors;
  QuerySums work;
  /// How many sums a query has.
  int size;
  float scale;
  uint32_t heads;
  /// The main kernel prepares the heads from the first of these on, and may round those before the
  /// second.
  uint32_t first_prepared_late;
  uint32_t first_rounded_late;
  /// For each head.
  HeadProgress* progress;
};

}  // namespace blksprs::cuda

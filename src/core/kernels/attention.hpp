#pragma once

#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"
#include "core/philox.hpp"
#include "core/strided_loop.hpp"

namespace blksprs {

constexpr int64_t kLargestHeadSize = 256;

/// q, k and v are [batch, heads, length, size], of one floating type. No extent is 0.
struct AttentionProblem {
  Tensor q;
  Tensor k;
  Tensor v;
  Pattern pattern;
  /// From batch * heads + head to the pattern's batch index.
  BatchMap pattern_batch;
  /// Positive.
  double scale = 1;
  DropoutRule dropout;
};

/// Each has the shape and type of its namesake, and any strides.
struct AttentionGradients {
  Tensor dq;
  Tensor dk;
  Tensor dv;
};

/// Which random word decides on the weight of (query, key) in head number `head`, counted over the
/// batch. Four pairs share a position: those whose query and key differ only in bit 3. A tensor
/// core thread holds all four, whether it has the scores or their transpose.
struct WeightDraw {
  static constexpr uint64_t position(int64_t head, int64_t queries, int64_t keys, int64_t query,
                                     int64_t key) {
    return (static_cast<uint64_t>(head) * queries + (query & ~8)) * keys + (key & ~8);
  }
  static constexpr int word(int64_t query, int64_t key) {
    return static_cast<int>((query & 8) / 4 + (key & 8) / 8);
  }
};

class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  /// Writes `out`, and returns each query's log-sum-exp of scaled scores, [batch, heads, queries]
  /// in the compute type. A query that sees nothing gives zeros and -∞.
  virtual Tensor forward(const AttentionProblem& problem, const Tensor& out) const = 0;
  virtual void backward(const AttentionProblem& problem, const Tensor& out,
                        const Tensor& log_sum_exp, const Tensor& dout,
                        const AttentionGradients& gradients) const = 0;
};

}  // namespace blksprs

#pragma once

#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"
#include "core/kernels/attention/attention.cuh"
#include "core/runtime/philox.cuh"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

/// What turns scale q·k into a score. Tensors are undefined where there is no such term, and all
/// but the bias are contiguous. `all heads` are counted over the batch.
struct ScoreTerms {
  bool any() const { return cap > 0 || bias.defined() || slopes.defined() || !relations.empty(); }

  /// 0 for none.
  double cap = 0;
  /// Of q's type or the compute type. A sparse one has blocks of 16 or more. A dense one may have
  /// one row, or one column.
  AnyTensor bias{};
  /// The axes of all heads, to which those of the bias broadcast.
  Shape batch{};
  /// [all heads], in the compute type.
  Tensor slopes{};
  /// Each query's products with the table's rows: [all heads, queries, rows], in the compute type.
  Tensor products{};
  /// i64, [all heads, relations, length].
  Tensor query_coordinates{};
  Tensor key_coordinates{};
  std::vector<RelationRows> relations{};
};

/// q, k and v are [batch, heads, length, size], of one floating type. No extent is 0.
struct AttentionProblem {
  int64_t all_heads() const { return q.size(0) * q.size(1); }
  /// How many of q's heads share one of k and v.
  int64_t group() const { return q.size(1) / k.size(1); }
  bool is_plain() const { return !dropout.active() && !terms.any(); }
  bool bias_serves_all_queries() const { return terms.bias.shape().end()[-2] < q.size(2); }
  bool bias_serves_all_keys() const { return terms.bias.shape().back() < k.size(2); }
  /// Whether some of its entries serve several pairs.
  bool bias_is_shared() const {
    return leading(terms.bias.shape(), 2).numel() < terms.batch.numel() ||
           bias_serves_all_queries() || bias_serves_all_keys();
  }

  Tensor q;
  Tensor k;
  Tensor v;
  Pattern pattern;
  /// From batch * heads + head to the pattern's batch index.
  BatchMap pattern_batch;
  /// Positive.
  double scale = 1;
  DropoutRule dropout;
  ScoreTerms terms;
  /// Whether backward is likely to follow, and with TermGradients. A back end may get ready for
  /// that.
  bool for_backward = false;
  bool terms_learn = false;
};

/// What the forward pass gives, or the gradients of that.
struct AttentionOutputs {
  Tensor out;
  Tensor log_sum_exp;
};

/// Each has the shape and type of its namesake, and any strides.
struct AttentionGradients {
  Tensor dq;
  Tensor dk;
  Tensor dv;
};

/// Contiguous zeros, to which kernels add; undefined where no gradient is wanted.
struct TermGradients {
  bool any() const { return dbias.defined() || dproducts.defined() || dslopes.defined(); }

  /// Like the bias's values, but in the compute type if the bias is shared.
  Tensor dbias{};
  Tensor dproducts{};
  /// Each query's share: [all heads, queries].
  Tensor dslopes{};
};

class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  /// Writes `out`, and returns each query's log-sum-exp of its scores, [batch, heads, queries]
  /// in the compute type. A query that sees nothing gives zeros and -∞.
  virtual Tensor forward(const AttentionProblem& problem, const Tensor& out) const = 0;
  /// `incoming` are the gradients of the results. That of the log-sum-exp is contiguous, or
  /// undefined for zeros.
  virtual void backward(const AttentionProblem& problem, const AttentionOutputs& results,
                        const AttentionOutputs& incoming, const AttentionGradients& gradients,
                        const TermGradients& term_gradients) const = 0;
};

}  // namespace blksprs

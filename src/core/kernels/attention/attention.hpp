#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"
#include "core/expr/formula.hpp"
#include "core/kernels/attention/attention.cuh"
#include "core/runtime/philox.cuh"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

class MaskFunction;

/// What turns scale q·k into a weight, but for dropout. `all heads` are counted over the batch.
struct ScoreFunction {
  bool is_given() const { return formula.code.size() > 0; }
  bool learns() const { return bias_learns || std::ranges::count(tables_learn, true) > 0; }
  /// Whether some of its entries serve several heads.
  bool bias_is_shared() const { return leading(bias.shape(), 2).numel() < batch.numel(); }

  /// Empty where the scaled product is the score. Its tables are contiguous and not empty.
  Formula formula{};
  std::vector<bool> tables_learn{};
  /// The formula's variable `bias`, of q's type or the compute type; undefined if it has none. A
  /// sparse one has blocks of 16 or more.
  AnyTensor bias{};
  bool bias_learns = false;
  /// The axes of all heads, to which those of the bias broadcast.
  Shape batch{};
  /// [all heads], in the compute type; may be undefined.
  Tensor sinks{};
  /// If not, the scores are the weights, and the log-sum-exp has no meaning.
  bool softmax = true;
};

/// Where each sequence's keys lie among the rows of a pool, as in KeyPages. Both tensors are
/// contiguous.
struct Paging {
  bool defined() const { return table.defined(); }

  Tensor table{};
  Tensor lengths{};
  int64_t page_size = 1;
};
constexpr auto kPagesOp = "KeyPages";

/// q, k and v are [batch, heads, length, size], of one floating type. No extent is 0.
struct AttentionProblem {
  int64_t all_heads() const { return q.size(0) * q.size(1); }
  /// How many of q's heads share one of k and v.
  int64_t group() const { return q.size(1) / k.size(1); }
  int64_t key_count() const { return paging.defined() ? pattern.shape().back() : k.size(2); }
  bool group_shares_pattern() const { return pattern_batch(0) == pattern_batch(group() - 1); }

  Tensor q;
  Tensor k;
  Tensor v;
  Pattern pattern;
  /// From batch * heads + head to the pattern's batch index.
  BatchMap pattern_batch;
  /// Positive.
  double scale = 1;
  DropoutRule dropout;
  ScoreFunction score;
  /// Whether backward is likely to follow. A back end may get ready for that.
  bool for_backward = false;
  /// Whether the results are those of a larger pattern, of which a back end has cut this one off.
  bool is_part = false;
  /// Whether the results that backward gets are those of a softmax over further keys.
  bool has_other_keys = false;
  /// If this is defined, k and v repeat the pools for each sequence. Only forward takes it.
  Paging paging{};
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

/// Contiguous zeros, to which kernels add; undefined for what does not learn.
struct ScoreGradients {
  /// Of the bias or a table.
  bool any() const { return dbias.defined() || std::ranges::any_of(dtables, &Tensor::defined); }

  /// Like the bias's values, but in the compute type if the bias is shared.
  Tensor dbias{};
  /// Like each table, in the compute type.
  std::vector<Tensor> dtables{};
  /// Each query's share: [all heads, queries].
  Tensor dsinks{};
};

/// A boolean tensor [matrices, queries, keys], as bits.
struct PackedMask {
  /// i64, [matrices * queries, words in a row]. Bits beyond the last key are 0.
  Tensor words;
  /// A MaskCell for each 64×64 pairs; undefined on the CPU.
  Tensor cells{};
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
                        const ScoreGradients& score_gradients) const = 0;

  /// Whether `forward` takes this problem, which has paging and no dropout.
  virtual bool reads_pages(const AttentionProblem& problem) const = 0;
  /// `KeyPages::write`, into pools [kv heads, rows, size] of the type of k and v.
  virtual void write_pages(const Paging& paging, const std::array<Tensor, 2>& pools,
                           const std::array<Tensor, 2>& tokens) const = 0;

  /// For contiguous flags.
  virtual PackedMask pack(const Tensor& flags) const = 0;
  /// The TableSummary of a contiguous table, as i64 [cells, 2].
  virtual Tensor summarise(const Tensor& table) const = 0;
  /// Reports a pair for which a mask has a bad index.
  virtual void check_every_pair(const MaskFunction& mask) const = 0;
};

/// `precompile_kernels`, for those that a problem may need. Its tensors may be on any device.
void precompile_problem(std::string_view architecture, const AttentionProblem& problem,
                        const std::function<bool(std::string_view)>& wanted);

}  // namespace blksprs

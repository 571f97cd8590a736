// A problem with its score in the form that kernels take.
#pragma once

#include "cuda/attention/plan/schedule.cuh"
#include "cuda/attention/scores/score_type.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

/// Holds the memory of the score's terms and of their gradients, for one pass.
class ScoredProblem : public AttentionProblem {
 public:
  /// Terms are for the tensor-core kernels, but for decoding, where each would be used once.
  ScoredProblem(const Context& context, AttentionProblem problem, bool has_terms,
                const ScoreGradients& gradients = {});

  const ScoreType& type() const { return type_; }
  /// A kernel's score parameter.
  const AnyScore& parameter() const { return parameter_; }
  /// In deterministic mode, heads add to a shared bias's gradient one after the other.
  HeadTurns turns_for_bias() const;

  /// Before the kernels that read the terms.
  void tabulate() const;
  /// After those that add to gradients.
  void finish_gradients() const;

  /// What the two may launch.
  static Variants kernels(const ScoreType& type, DType dtype);

  /// Each query's share of its sink's gradient; may be undefined.
  Tensor dsinks;

 private:
  void add_terms(std::vector<const void*>& addresses);
  Grid term_grid() const;

  const Context& context_;
  const ScoreType& type_;
  AnyScore parameter_;
  Tensor terms_;
  Tensor term_sums_;
  Tensor words_;
  /// The gradients of tables that have exact parts, and those.
  std::vector<std::pair<Tensor, Tensor>> exact_sums_;
};

}  // namespace blksprs::cuda

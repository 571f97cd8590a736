// Where the queries cannot fill the GPU, their keys are split, and the splits' results merged.
#pragma once

#include "core/pattern/tile_walk.hpp"
#include "cuda/attention/arguments.cuh"
#include "cuda/attention/paths.hpp"

namespace blksprs::cuda {

/// Where a forward kernel writes. With one split of their type, that is the results themselves.
class SplitResults {
 public:
  /// The splits' results are contiguous and of `dtype`, one after the other along the batch axis.
  SplitResults(const Context& context, const ScoredProblem& problem, const AttentionOutputs& whole,
               int64_t splits, DType dtype);

  const Tensor& out() const { return parts_.out; }
  const Tensor& log_sum_exp() const { return parts_.log_sum_exp; }

  template <class T = void>
  AttentionArguments<T> arguments() const {
    AttentionArguments<T> args(context_, problem_, parts_);
    if (!is_merged_) return args;
    // The merge adds the sinks, and decides what to trust.
    args.sinks = nullptr;
    args.largest_trusted = INFINITY;
    return args;
  }

  /// For the rows of a schedule, whose tiles have that shape.
  void merge(const Schedule& schedule, TileShape shape) const;

 private:
  const Context& context_;
  const ScoredProblem& problem_;
  const AttentionOutputs& whole_;
  bool is_merged_;
  AttentionOutputs parts_;
};

Variant merge_kernel(const AttentionKind& kind);

}  // namespace blksprs::cuda

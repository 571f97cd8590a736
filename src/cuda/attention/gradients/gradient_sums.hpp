// The memory behind summed_gradient.cuh.
#pragma once

#include "cuda/attention/gradients/summed_gradient.cuh"
#include "cuda/attention/plan/schedule.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

/// The start and the end of a backward. Where one task writes each row, neither does anything.
///
/// Each split has a copy of the sums, so that their order is fixed. Grouped heads add to the same
/// sums instead, and in deterministic mode they take turns. If one head of each group would not
/// fill the GPU, several go at once, and each of those has copies of its own.
class GradientSums {
 public:
  GradientSums(const Context& context, const AttentionProblem& problem,
               const AttentionGradients& gradients, const Schedule& by_keys,
               uint32_t query_splits = 1);

  template <class T = void>
  SummedGradient<T> dq() const {
    return view<T>(dq_);
  }
  template <class T = void>
  SummedGradient<T> dk() const {
    return view<T>(dk_);
  }
  template <class T = void>
  SummedGradient<T> dv() const {
    return view<T>(dv_);
  }
  /// Of the pass by keys.
  HeadTurns turns() const { return turns_; }

  /// Adds up the copies, and rounds them.
  void finish() const;
  static Variant finishing_kernel(DType dtype);

 private:
  struct Gradient {
    const Tensor& result;
    /// Undefined if one task writes each row.
    Tensor sums{};
    uint32_t group = 1;
    uint32_t head_copies = 1;
    uint32_t split_copies = 1;
  };

  template <class T>
  SummedGradient<T> view(const Gradient& x) const {
    const bool is_summed = x.sums.defined();
    return {is_summed,
            x.group,
            {context_, x.result},
            {context_, is_summed ? x.sums : x.result},
            x.head_copies,
            x.split_copies};
  }

  const Context& context_;
  HeadTurns turns_;
  Gradient dq_;
  Gradient dk_;
  Gradient dv_;
};

}  // namespace blksprs::cuda

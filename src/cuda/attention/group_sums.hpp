// The memory behind key_gradient.cuh.
#pragma once

#include "cuda/attention/key_gradient.cuh"
#include "cuda/attention/plan/schedule.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

/// The start and the end of a pass by keys. Without grouped heads, neither does anything.
///
/// In deterministic mode a group's heads take turns. If one head of each group would not fill the
/// GPU, several go at once, and each of those has a copy of the sums.
class GroupSums {
 public:
  GroupSums(const Context& context, const AttentionProblem& problem,
            const AttentionGradients& gradients);

  template <class T = void>
  KeyGradient<T> dk() const {
    return view<T>(gradients_.dk, dk_sums_);
  }
  template <class T = void>
  KeyGradient<T> dv() const {
    return view<T>(gradients_.dv, dv_sums_);
  }
  HeadTurns turns() const { return turns_; }

  /// Adds up the copies, and rounds them.
  void finish() const;
  static Variant finishing_kernel(DType dtype);

 private:
  template <class T>
  KeyGradient<T> view(const Tensor& result, const Tensor& sums) const {
    return {{context_, result}, {context_, sums}, group_, turns_.at_once};
  }

  const Context& context_;
  const AttentionGradients& gradients_;
  uint32_t group_;
  HeadTurns turns_;
  Tensor dk_sums_ = gradients_.dk;
  Tensor dv_sums_ = gradients_.dv;
};

}  // namespace blksprs::cuda

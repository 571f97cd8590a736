// The memory behind query_vectors.cuh.
#pragma once

#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

/// As a kernel's template argument.
constexpr const char* name_of(Passes passes) {
  return passes == Passes::one ? "Passes::one" : "Passes::two";
}

/// Room for the vectors, with each head padded to a multiple of `padding` queries.
class VectorMemory {
 public:
  VectorMemory(const Context& context, const ScoredProblem& problem,
               const AttentionOutputs& results, const AttentionOutputs& incoming, int padding);

  const VectorWriter& view() const { return view_; }

 private:
  Tensor memory_;
  VectorWriter view_;
};

/// The start and the end of a backward in one pass.
class SumMemory {
 public:
  /// The heads at either end whose chores are not the main kernel's. By default that is all.
  struct OwnHeads {
    int64_t to_prepare;
    int64_t to_round;
  };
  static constexpr OwnHeads kAllHeads{INT64_MAX, INT64_MAX};

  /// Works out the shifts and deltas, and clears `size` sums for each query.
  SumMemory(const Context& context, const ScoredProblem& problem, const AttentionOutputs& results,
            const AttentionOutputs& incoming, const Tensor& dq, int size, OwnHeads own = kAllHeads);

  const QueryChores<>& chores() const { return chores_; }
  /// Scales and rounds the sums.
  void finish() const;

  /// All the kernels of a backward whose main one is `pass`.
  static Variants kernels_around(const Variant& pass, DType dtype);

 private:
  const Context& context_;
  DType dtype_;
  VectorMemory vectors_;
  Tensor sums_;
  Tensor progress_;
  QueryChores<> chores_;
};

}  // namespace blksprs::cuda

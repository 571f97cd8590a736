// The memory behind query_vectors.cuh.
#pragma once

#include "cuda/attention/query_vectors.cuh"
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
  /// Works out the shifts and deltas, and clears `size` sums for each query.
  SumMemory(const Context& context, const ScoredProblem& problem, const AttentionOutputs& results,
            const AttentionOutputs& incoming, int size);

  QuerySums view() const { return view_; }
  /// Scales and rounds the sums.
  void finish(float scale, const Tensor& dq) const;

  /// All the kernels of a backward whose main one is `pass`.
  static Variants kernels_around(const Variant& pass, DType dtype);

 private:
  const Context& context_;
  int size_;
  VectorMemory vectors_;
  int64_t rows_;
  Tensor sums_;
  QuerySums view_;
};

}  // namespace blksprs::cuda

// The struct that score.cuh describes, as the host writes and knows it.
#pragma once

#include "core/kernels/attention/attention.hpp"
#include "cuda/attention/scores/arguments.cuh"
#include "cuda/expr/source_writer.hpp"
#include "cuda/runtime/compiler/kernel.hpp"

namespace blksprs::cuda {

struct ScoreType : GeneratedType {
  /// Written once for each structure, and kept for good. Forward needs none `with_gradients`, so
  /// its kernels are the same whatever learns.
  static const ScoreType& of(const AttentionProblem& problem, bool with_gradients);
  /// The scaled product itself, for q's type.
  static const ScoreType& plain(DType dtype, bool drops);

  struct Term {
    Place place;
    DType dtype;
    bool learns;
  };

  // The launcher's addresses are two for each table's Sums, and then three for each term: its
  // values, and its Sums.
  static int table_sums(int table) { return 2 * table; }
  int term_values(int term) const { return 2 * table_count + 3 * term; }
  int term_sums(int term) const { return term_values(term) + 1; }

  ScoreTraits traits{};
  bool may_fault = false;
  int table_count = 0;
  std::vector<Term> terms{};
  std::vector<WordSource> words{};
};

}  // namespace blksprs::cuda

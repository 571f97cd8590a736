// A few queries cannot fill the GPU, so their keys are split, and the parts' results merged.
#pragma once

#include "core/pattern/tile_walk.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/schedule.cuh"

namespace blksprs::cuda {

constexpr int kMostDecodedQueries = 16;

inline bool is_decoding(const AttentionProblem& problem) {
  constexpr int kFewestKeys = 256;
  return problem.q.size(2) <= kMostDecodedQueries && problem.k.size(2) >= kFewestKeys;
}

/// Into how many parts to split each of `blocks`, which visit tiles of `shape`, on a GPU that holds
/// `resident` blocks.
int64_t split_count(const AttentionProblem& problem, TileShape shape, int64_t blocks,
                    int64_t resident);

/// Room for the results of each of `splits`: contiguous, in the compute type, and with the splits
/// outside the batch axis.
AttentionOutputs allocate_splits(const Context& context, const AttentionOutputs& whole,
                                 int64_t splits);
/// For splits of the rows of a schedule, whose tiles have that shape.
void merge_splits(const Context& context, const ScoredProblem& problem, const Schedule& schedule,
                  TileShape shape, const AttentionOutputs& parts, const AttentionOutputs& whole);
Variant merge_kernel(const AttentionKind& kind);

}  // namespace blksprs::cuda

// The ways in which CUDA computes attention. Their tensors have adjacent columns.
#pragma once

#include <algorithm>
#include <vector>

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/tile_walk.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

using Forward = void(const Context&, const AttentionProblem&, const AttentionOutputs&);
/// dk and dv have a head for each of q's.
using Backward = void(const Context&, const AttentionProblem&, const AttentionOutputs&,
                      const AttentionOutputs& incoming, const AttentionGradients&);
using BackwardWithTerms = void(const Context&, const AttentionProblem&, const AttentionOutputs&,
                               const AttentionOutputs& incoming, const AttentionGradients&,
                               const TermGradients&);

/// Holds both q's and v's heads. Narrower ones are padded with zeros on their way to tensor cores.
inline int padded_head_size(const AttentionProblem& problem) {
  const int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  return size <= 64 ? 64 : size <= 128 ? 128 : 256;
}

/// A kernel for f16 or bf16. Every row that it gets is 16-byte aligned and has a multiple of 8
/// columns.
template <class Pass>
struct TiledKernel {
  Pass* run;
  /// Of its plan: by queries forward, by keys backward.
  TileShape tile;
  size_t shared_bytes;
  /// On long rows of full tiles on an H100, counting backward as 2.5 forwards.
  double teraflops;
  /// What a TileGuard names it by.
  int block_rows = tile.rows;
  /// How often each `block_rows` rows cause all of a head's other side to be read.
  double sweeps = 0;
  /// Whether its blocks add to dq, so that in deterministic mode a head's rows must take turns. If
  /// not, dq has a pass of its own, by queries.
  bool adds_to_dq = false;
};

template <class Pass>
using Kernels = std::vector<TiledKernel<Pass>>;

// These add a family's kernels that can take the problem, from the largest tile down.

/// On mma.sync, for sm_80 and later.
namespace ampere {
void list_kernels(const AttentionProblem& problem, Kernels<Forward>& list);
void list_kernels(const AttentionProblem& problem, Kernels<Backward>& list);
}  // namespace ampere

/// On TMA, for sm_90 alone: large tiles on wgmma, and sweeps over small ones.
namespace hopper {
void list_kernels(const AttentionProblem& problem, Kernels<Forward>& list);
void list_kernels(const AttentionProblem& problem, Kernels<Backward>& list);
void list_sweeps(const AttentionProblem& problem, Kernels<Forward>& list);
void list_sweeps(const AttentionProblem& problem, Kernels<Backward>& list);
}  // namespace hopper

/// f16 and bf16: the best of those.
namespace tensor_cores {
Forward forward;
BackwardWithTerms backward;

/// For a problem that `is_decoding`, without dropout.
Forward decode;
void add_term_gradients(const Context& context, const AttentionProblem& problem,
                        const AttentionOutputs& results, const AttentionOutputs& incoming,
                        const TermGradients& gradients);
}  // namespace tensor_cores

/// f32 and f64.
namespace generic {
Forward forward;
BackwardWithTerms backward;
}  // namespace generic

}  // namespace blksprs::cuda

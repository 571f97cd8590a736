// The ways in which CUDA computes attention. Their tensors have adjacent columns.
#pragma once

#include <vector>

#include "core/pattern/tile_walk.hpp"
#include "cuda/attention/query_vectors.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

using Forward = void(const Context&, const ScoredProblem&, const AttentionOutputs&);
/// dk and dv have a head for each of q's.
using Backward = void(const Context&, const ScoredProblem&, const AttentionOutputs&,
                      const AttentionOutputs& incoming, const AttentionGradients&);

/// What the kernels are compiled for.
struct AttentionKind {
  static AttentionKind of(const AttentionProblem& problem, const ScoreType& score);
  static AttentionKind of(const ScoredProblem& problem) { return of(problem, problem.type()); }

  DType dtype;
  /// 64, 128 or 256. It holds both q's and v's heads: narrower ones are padded with zeros on their
  /// way to tensor cores.
  int size;
  const ScoreType& score;
};

using TiledForward = void(const Context&, const ScoredProblem&, TileShape, const AttentionOutputs&);
using TiledBackward = void(const Context&, const ScoredProblem&, TileShape, const AttentionOutputs&,
                           const AttentionOutputs& incoming, const AttentionGradients&);

/// A kernel for f16 or bf16. Every row that it gets is 16-byte aligned and has a multiple of 8
/// columns.
template <class Pass>
struct TiledKernel {
  Pass* run;
  /// All that `run` launches.
  Variants (*variants)(const AttentionKind&, TileShape);
  /// Of its plan: by queries forward, by keys backward.
  TileShape tile;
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

/// A family's kernels for a kind of call on a compute capability, from the largest tile down.
template <class Pass>
using Family = Kernels<Pass>(const AttentionKind& kind, int capability);

enum class Direction { forward, backward };

/// All that a problem may launch, but for its plan.
Variants kernels_for(const AttentionProblem& problem, int capability);
/// The same for every kind whose score is the scaled product.
Variants attention_catalogue(int capability);

/// On mma.sync, for sm_80 and later.
namespace ampere {
Family<TiledForward> forward_kernels;
Family<TiledBackward> backward_kernels;

/// Adds to the gradients of what the score looks up, given a backward's vectors.
void add_score_gradients(const Context& context, const ScoredProblem& problem, const Tensor& dout,
                         const QueryVectors& vectors);
Variant score_gradient_kernel(const AttentionKind& kind);
}  // namespace ampere

/// On TMA, for sm_90 alone: large tiles on wgmma, and sweeps over small ones.
namespace hopper {
Family<TiledForward> forward_kernels;
Family<TiledBackward> backward_kernels;
Family<TiledForward> forward_sweeps;
Family<TiledBackward> backward_sweeps;
}  // namespace hopper

/// f16 and bf16: the best of those.
namespace tensor_cores {
Forward forward;
Backward backward;

Variants kernels_for(const AttentionKind& kind, Direction direction, int capability);

bool decodes(const AttentionProblem& problem);
/// For a problem that `decodes`. It reads no terms.
Forward decode;
Variant decode_kernel(const AttentionKind& kind);

/// Ends a backward whose plan had this tile.
TiledBackward redo_gradients;
Variant redo_kernel(const AttentionKind& kind);
}  // namespace tensor_cores

/// f32 and f64.
namespace pairwise {
Forward forward;
Backward backward;
Variants kernels_for(const AttentionKind& kind, Direction direction);
}  // namespace pairwise

}  // namespace blksprs::cuda

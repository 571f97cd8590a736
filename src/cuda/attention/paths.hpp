// The ways in which CUDA computes attention. Their tensors have aligned rows.
#pragma once

#include <vector>

#include "core/pattern/tile_walk.hpp"
#include "cuda/attention/head_sizes.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

/// What the kernels are compiled for.
struct AttentionKind {
  static AttentionKind of(const AttentionProblem& problem, const ScoreType& score);
  static AttentionKind of(const ScoredProblem& problem) { return of(problem, problem.type()); }

  /// For each of a warp's rows, in half of its registers.
  int most_summed_columns() const { return dtype == DType::f64 ? 128 : 256; }
  /// The forward pass takes wider values than that in equal parts, each as a problem of its own.
  AttentionKind forward_part() const;

  DType dtype;
  HeadSizes head;
  const ScoreType& score;
  bool takes_tf32 = false;
  /// Whether a row of k has between 64 and 128 bytes, which TMA fetches at half its speed.
  bool has_uneven_rows = false;
};

/// For a Schedule, of the kernels in f16 and bf16 and of the streamed ones.
constexpr double kForwardPace = 0.04;
constexpr double kStreamedPace = 0.5;
/// A score that learns adds to sums that belong to whole rows.
inline double backward_pace(const AttentionKind& kind, double forward_pace = kForwardPace) {
  return kind.score.traits.learns ? 0 : 2.5 * forward_pace;
}

using Forward = void(const Context&, const ScoredProblem&, const AttentionOutputs&);
using Backward = void(const Context&, const ScoredProblem&, const AttentionOutputs&,
                      const AttentionOutputs& incoming, const AttentionGradients&);

/// By the best kernels for the call.
Forward run_forward;
Backward run_backward;

using TiledForward = void(const Context&, const ScoredProblem&, TileShape, const AttentionOutputs&);
using TiledBackward = void(const Context&, const ScoredProblem&, TileShape, const AttentionOutputs&,
                           const AttentionOutputs& incoming, const AttentionGradients&);

template <class Pass>
struct TiledKernel {
  Pass* run;
  /// All that `run` launches.
  Variants (*variants)(const AttentionKind&, TileShape);
  /// Of its plan: by queries forward, by keys backward.
  TileShape tile;
  /// On long rows of full tiles on an H100, counting backward as 2.5 forwards.
  double teraflops = 1;
  /// What a TileGuard names it by.
  int block_rows = tile.rows;
  /// How often each `block_rows` rows cause all of a head's other side to be read.
  double sweeps = 0;
  /// Whether its blocks add to dq, in no fixed order. If not, dq has a pass of its own, by queries.
  bool adds_to_dq = false;
  /// Whether it is otherwise not worth trying.
  bool only_if_deterministic = false;
  /// Whether all its passes can split their rows.
  bool splits = false;
};

template <class Pass>
using Kernels = std::vector<TiledKernel<Pass>>;

/// A family's kernels for a kind of call in f16 or bf16 on a compute capability, from the largest
/// tile down.
template <class Pass>
using Family = Kernels<Pass>(const AttentionKind& kind, int capability);

/// On mma.sync, for sm_80 and later.
namespace ampere {
Family<TiledForward> forward_kernels;
Family<TiledBackward> backward_kernels;
}  // namespace ampere

/// On TMA, for sm_90 alone: large tiles on wgmma, and sweeps over small ones.
namespace hopper {
Family<TiledForward> forward_kernels;
Family<TiledBackward> backward_kernels;
Family<TiledForward> forward_sweeps;
Family<TiledBackward> backward_sweeps;
}  // namespace hopper

/// For f32, f64, and whatever no family takes.
namespace streamed {
TiledKernel<TiledForward> forward_kernel(const AttentionKind& kind);
TiledKernel<TiledBackward> backward_kernel(const AttentionKind& kind);
const char* digits_of(const AttentionKind& kind);
}  // namespace streamed

bool decodes(const AttentionProblem& problem);
/// For a problem that `decodes`. It reads no terms.
Forward decode;
Variant decode_kernel(const AttentionKind& kind);

/// Ends a backward whose plan had this tile.
TiledBackward redo_gradients;
Variant redo_kernel(const AttentionKind& kind);

enum class Direction { forward, backward };

/// All that a pass may launch, but for its plan.
Variants kernels_for(const AttentionKind& kind, Direction direction, int capability);
/// The same for both passes of a problem.
Variants kernels_for(const AttentionProblem& problem, int capability);
/// The same for the usual head sizes, where the score is the scaled product.
Variants attention_catalogue(int capability);

}  // namespace blksprs::cuda

// The ways in which CUDA computes attention. Their tensors have adjacent columns.
#pragma once

#include <vector>

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/tile_walk.hpp"
#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

using Forward = void(const Context&, const AttentionProblem&, const AttentionOutputs&);
/// dk and dv have a head for each of q's.
using Backward = void(const Context&, const AttentionProblem&, const AttentionOutputs&,
                      const AttentionOutputs& incoming, const AttentionGradients&,
                      const TermGradients&);

/// What the tensor-core kernels are compiled for.
struct AttentionKind {
  static AttentionKind of(const AttentionProblem& problem);
  static std::vector<AttentionKind> all();

  /// Its name in scores/rules.cuh.
  const char* rule() const { return is_plain ? "PlainRule" : "GeneralRule"; }

  DType dtype;
  /// 64, 128 or 256. It holds both q's and v's heads: narrower ones are padded with zeros on their
  /// way to tensor cores.
  int size;
  bool is_plain;
};

using TiledForward = void(const Context&, const AttentionProblem&, TileShape,
                          const AttentionOutputs&);
using TiledBackward = void(const Context&, const AttentionProblem&, TileShape,
                           const AttentionOutputs&, const AttentionOutputs& incoming,
                           const AttentionGradients&);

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

/// All that a family may launch.
template <auto kFamily>
Variants variants_in(int capability) {
  Variants all;
  for (const AttentionKind& kind : AttentionKind::all()) {
    for (const auto& kernel : kFamily(kind, capability))
      all = joined({all, kernel.variants(kind, kernel.tile)});
  }
  return all;
}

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

/// f16 and bf16: the best of those.
namespace tensor_cores {
Forward forward;
Backward backward;

/// For a problem that `is_decoding`, without dropout.
Forward decode;
void add_term_gradients(const Context& context, const AttentionProblem& problem,
                        const AttentionOutputs& results, const AttentionOutputs& incoming,
                        const TermGradients& gradients);
Variants term_gradient_kernels(const AttentionKind& kind);
/// Ends a backward whose plan had this tile.
void redo_gradients(const Context& context, const AttentionProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients, const TermGradients& term_gradients);
Variants redo_kernels(const AttentionKind& kind);
}  // namespace tensor_cores

/// f32 and f64.
namespace pairwise {
Forward forward;
Backward backward;
}  // namespace pairwise

}  // namespace blksprs::cuda

// dQ on mma.sync and without atomics, in a pass of its own before the one for dK and dV:
//   δ = rowsum(dO ∘ O) - dL        P = exp(scale Q Kᵀ - L)
//   dS = P ∘ (dO Vᵀ - δ)           dQ += scale dS K
// It also sums the gradients of what the score looks up: a query's sums belong to one warp, so an
// unshared bias needs no atomics.
//
// Tiling: a block owns 16 to 128 queries of one head, and each warp 16 of those, whose dQ stays in
// its registers. K and V have two stages in shared memory.
#pragma once

#include "cuda/attention/ampere/warp_tiling.cuh"
#include "cuda/attention/gradients/query_rows.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class T, int kSize, int kRows, class Score>
using Config = Tiling<T, kSize, kRows, Score, kRows / 16>;

template <class C>
constexpr Footprint kFootprint{C::kThreads, 1, StagedKeys<C, 2>::kBytes};

template <class C>
__global__ void __launch_bounds__(C::kThreads)
    attention_query_gradients_mma(const __grid_constant__ MmaQueryGradients<typename C::T> args,
                                  const __grid_constant__ typename C::Score score) {
  using T = typename C::T;
  using Score = typename C::Score;
  using Shared = StagedKeys<C, 2>;
  using Scores = Accumulator<16, C::kCols>;
  constexpr bool kLearns = Score::kTraits.learns;
  static_assert(Shared::kBytes ==
                query_pass_shared_bytes(C::kSize, C::kShape, Score::kTraits.bias_bytes));
  const Task task = args.schedule.task(blockIdx.x);
  const int first_query = task.row * C::kRows;
  const int warp_row = 16 * warp_index();
  const int query = first_query + warp_row;

  const Shared shared(args.in, task);
  const auto q = Shared::own(0);
  const auto dout = Shared::own(1);
  q.template load_async<C::kThreads>(args.in.q[task.head].from(first_query));
  dout.template load_async<C::kThreads>(args.dout[task.head].from(first_query));
  TileShares<PlanRows::queries, C::kCols, typename Score::FastTargets> shares;
  Accumulator<16, C::kSize> dq;
  auto bias = Shared::bias();

  const auto vectors = shared.for_each_tile(
      [&] {
        return RowVectors<kLearns>::template written<C::kSize>(
            args.vectors, task.head, query, dout.view(warp_row),
            GlobalView<T>{args.out[task.head].from(query)});
      },
      [&](const auto& vectors, PlannedTile tile, int next_col, auto k, auto v) {
        const TileScores<T, Score, PlanRows::queries, C::kShape> pairs(
            score, {args.schedule, tile, warp_row},
            {task.head, query, tile.col * C::kCols, next_col * C::kCols});
        Scores p;
        Scores ds;
        multiply<C::kSize>(p, q.view(warp_row), k.view());
        multiply<C::kSize>(ds, dout.view(warp_row), v.view());
        if constexpr (kLearns) {
          pairs.pass_back_and_share(ds, p, vectors, bias, shares);
        } else {
          pairs.weigh(p, vectors, bias);
          pairs.pass_back(ds, p, vectors);
        }
        multiply<C::kCols>(dq, RegisterTile<T, 16, C::kCols>(ds), k.transposed());
      });

  shares.end_row(score, task.head, query);
  vectors.finish(dq, score.scale.as());
  args.vectors.check(dq);
  q.write_through(warp_row, dq, args.dq[task.head].from(first_query));
}

}  // namespace blksprs::cuda

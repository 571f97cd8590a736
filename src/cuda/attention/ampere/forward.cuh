// O = softmax(scale Q Kᵀ) V on tensor cores, with the softmax kept online: for each tile of keys,
//   S = Q Kᵀ,   m' = max(m, rowmax S),   P = exp(scale (S - m')),
//   l = l exp(scale (m - m')) + rowsum P,   O = O exp(scale (m - m')) + P V,
// and at the end O / l. m may lag a little behind the maximum. Scores never leave registers.
// The score of scores/tile_scores.cuh comes between the product and the softmax.
//
// Tiling: a block owns one row of the plan's tiles, so 16 to 128 queries of one head, and each warp
// 16 or 32 of those. It visits only the listed tiles, and masks only the partial ones. K and V have
// two stages in shared memory: the next tile arrives while this one is multiplied.
#pragma once

#include "cuda/attention/ampere/warp_tiling.cuh"
#include "cuda/attention/exact_rows.cuh"
#include "cuda/attention/scores/softmax.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class T, int kSize, int kRows, class Score>
using Config = Tiling<T, kSize, kRows, Score, std::min(kRows / 16, 4)>;

template <class C>
constexpr Footprint kFootprint{C::kThreads, 1, StagedKeys<C, 1>::kBytes};

template <class C>
__global__ void __launch_bounds__(C::kThreads)
    attention_forward_mma(const __grid_constant__ MmaForward<typename C::T> args,
                          const __grid_constant__ typename C::Score score) {
  using T = typename C::T;
  using Score = typename C::Score;
  using Shared = StagedKeys<C, 1>;
  static_assert(Shared::kBytes ==
                forward_shared_bytes(C::kSize, C::kShape, Score::kTraits.bias_bytes));
  constexpr int kWarpRows = C::kWarpRows;
  constexpr int kKeys = C::kCols;
  const Task task = args.schedule.task(blockIdx.x);
  const int first_query = task.row * C::kRows;
  const int warp_row = warp_index() * kWarpRows;
  const int query = first_query + warp_row;

  const Shared shared(args.in, task);
  Shared::own(0).template load_async<C::kThreads>(args.in.q[task.head].from(first_query));
  // Q stays in registers where they can be spared.
  using Queries =
      std::conditional_t<kWarpRows * C::kSize <= 2048, RegisterTile<T, kWarpRows, C::kSize>,
                         decltype(Shared::own(0).view())>;
  const auto queries = [&] { return Queries(Shared::own(0).view(warp_row)); };
  Accumulator<kWarpRows, C::kSize> out;
  SoftmaxFor<Score, kWarpRows> softmax(unit_of(score));
  auto bias = Shared::bias();

  shared.for_each_tile(
      queries, [&](const Queries& q, PlannedTile tile, int next_col, auto k, auto v) {
        const TileScores<T, Score, PlanRows::queries, C::kShape> pairs(
            score, {args.schedule, tile, warp_row},
            {task.head, query, tile.col * kKeys, next_col * kKeys});
        Accumulator<kWarpRows, kKeys> scores;
        multiply<C::kSize>(scores, q, k.view());
        pairs.to_scores(scores, bias);
        softmax.absorb(scores).apply(out);
        pairs.drop(scores);
        multiply<kKeys>(out, RegisterTile<T, kWarpRows, kKeys>(scores), v.transposed());
      });

  softmax.finish(args, task.head, query, kept_scale_of(score)).apply(out);
  SpoiledQueries<kWarpRows> spoiled;
  spoiled.note(args, task.head, query, out);
  Shared::own(0).write_through(warp_row, out, args.out[task.head].from(first_query));
  spoiled.template redo<C::kSize>(args, score, {args.schedule, {C::kRows, kKeys}});
}

}  // namespace blksprs::cuda

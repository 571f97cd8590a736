// The gradients of what a score looks up, on mma.sync. Each is a sum of entries of dS times a
// derivative. This pass works dS out again, by queries: a query's sums then belong to one warp, and
// an unshared bias needs no atomics.
//
// Tiling: a block owns 64 queries of one head, and each warp 16 of those. It visits the plan's
// tiles one at a time, and several blocks on a multiprocessor cover each other's loads.
#pragma once

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/query_rows.cuh"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class Element, int kHeadSize, class ScoreType>
struct Config {
  using Score = ScoreType;
  using T = Element;
  static constexpr int kSize = kHeadSize;
  static constexpr TileShape kShape = score_gradient_tile(kSize);
  static constexpr int kWarps = kShape.rows / 16;
  static constexpr int kThreads = kWarps * kWarpSize;
  using QueryTile = SharedTile<T, kShape.rows, kSize>;
  using KeyTile = SharedTile<T, kShape.cols, kSize>;
  static constexpr int kBiasBytes = 16 * kShape.cols * Score::kTraits.bias_bytes;
};
template <class C>
constexpr Footprint kFootprint{
    C::kThreads, 1, 2 * (C::QueryTile::kBytes + C::KeyTile::kBytes) + C::kWarps* C::kBiasBytes};

template <class C>
__global__ void __launch_bounds__(C::kThreads)
    attention_score_gradients(const __grid_constant__ MmaScoreGradients<typename C::T> args,
                              const __grid_constant__ typename C::Score score) {
  constexpr int kSize = C::kSize;
  constexpr int kQueries = C::kShape.rows;
  constexpr int kKeys = C::kShape.cols;
  using Score = typename C::Score;
  using Scores = Accumulator<16, kKeys>;
  using QueryTile = typename C::QueryTile;
  using KeyTile = typename C::KeyTile;
  const QueryTile q(shared_memory());
  const QueryTile dout(shared_memory() + QueryTile::kBytes);
  const KeyTile k(shared_memory() + 2 * QueryTile::kBytes);
  const KeyTile v(shared_memory() + 2 * QueryTile::kBytes + KeyTile::kBytes);

  BiasStage<kKeys> bias(v.corner(0, 0) + KeyTile::kBytes + warp_index() * C::kBiasBytes);

  const Task task = args.schedule.task(blockIdx.x);
  if (task.tile_count == 0) return;
  const int warp_row = 16 * warp_index();
  const int query = task.row * kQueries + warp_row;
  q.template load_async<C::kThreads>(args.in.q[task.head].from(task.row * kQueries));
  dout.template load_async<C::kThreads>(args.dout[task.head].from(task.row * kQueries));
  const auto fetch = [&](PlannedTile tile) {
    k.template load_async<C::kThreads>(args.in.keys_of(task.head).from(tile.col * kKeys));
    v.template load_async<C::kThreads>(args.in.values_of(task.head).from(tile.col * kKeys));
  };
  const int64_t index = args.vectors.index(task.head, query + Scores::row(0));
  RowVectors<true> vectors;
  for (int r = 0; r < 2; ++r)
    vectors.entries[r] = {args.vectors.shifts[index + 8 * r], args.vectors.deltas[index + 8 * r]};
  TileShares<kKeys, typename Score::FastTargets> shares;

  PlannedTile next = task.tile(0);
  fetch(next);
  for (int step = 0; step < task.tile_count; ++step) {
    const PlannedTile tile = next;
    next = task.tile(step + 1);
    await_copies();
    Scores p;
    Scores ds;
    multiply<kSize>(p, q.view(warp_row), k.view());
    multiply<kSize>(ds, dout.view(warp_row), v.view());
    __syncthreads();  // every warp is done with K and V
    if (step + 1 < task.tile_count) fetch(next);

    TileScores<typename C::T, Score, PlanRows::queries, C::kShape>(
        score, {args.schedule, tile, warp_row},
        {task.head, query, tile.col * kKeys, next.col * kKeys})
        .pass_back_and_share(ds, p, vectors, bias, shares);
  }
  shares.end_row(score, task.head, query);
}

}  // namespace blksprs::cuda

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
struct SharedMemory {
  using T = typename C::T;
  using QueryTile = SharedTile<T, C::kRows, C::kSize>;
  using KeyTile = SharedTile<T, C::kCols, C::kSize>;
  using Bias = BiasStage<C::kCols>;
  static constexpr int kBiasAt = QueryTile::kBytes + 4 * KeyTile::kBytes;
  static constexpr int kBiasBytes = 16 * C::kCols * C::Score::kTraits.bias_bytes;
  static constexpr int kBytes = kBiasAt + C::kWarps * kBiasBytes;
  static_assert(kBytes == forward_shared_bytes(C::kSize, C::kShape, C::Score::kTraits.bias_bytes));

  __device__ static QueryTile q() { return QueryTile(shared_memory()); }
  __device__ static KeyTile k(int stage) { return key_tile(2 * stage); }
  __device__ static KeyTile v(int stage) { return key_tile(2 * stage + 1); }
  __device__ static Bias bias() {
    return Bias(shared_memory() + kBiasAt + warp_index() * kBiasBytes);
  }
  __device__ static KeyTile key_tile(int n) {
    return KeyTile(shared_memory() + QueryTile::kBytes + n * KeyTile::kBytes);
  }
};

template <class C>
constexpr Footprint kFootprint{C::kThreads, 1, SharedMemory<C>::kBytes};

template <class C>
__global__ void __launch_bounds__(C::kThreads)
    attention_forward_mma(const __grid_constant__ MmaForward<typename C::T> args,
                          const __grid_constant__ typename C::Score score) {
  using T = typename C::T;
  using Score = typename C::Score;
  using Shared = SharedMemory<C>;
  constexpr int kWarpRows = C::kWarpRows;
  constexpr int kKeys = C::kCols;
  const AttentionInputs<T>& in = args.in;
  const Task task = args.schedule.task(blockIdx.x);
  const int first_query = task.row * C::kRows;
  const int warp_row = warp_index() * kWarpRows;

  const GlobalMatrix<T> k = in.keys_of(task.head);
  const GlobalMatrix<T> v = in.values_of(task.head);
  const auto fetch = [&](int step, PlannedTile tile) {
    if (step >= task.tile_count) return;
    Shared::k(step % 2).template load_async<C::kThreads>(k.from(tile.col * kKeys));
    Shared::v(step % 2).template load_async<C::kThreads>(v.from(tile.col * kKeys));
  };
  Shared::q().template load_async<C::kThreads>(in.q[task.head].from(first_query));
  PlannedTile current = task.tile(0);
  PlannedTile next = task.tile(1);
  fetch(0, current);
  await_copies();

  // Q stays in registers where they can be spared.
  using Queries =
      std::conditional_t<kWarpRows * C::kSize <= 2048, RegisterTile<T, kWarpRows, C::kSize>,
                         decltype(Shared::q().view())>;
  const Queries q(Shared::q().view(warp_row));
  Accumulator<kWarpRows, C::kSize> out;
  SoftmaxFor<Score, kWarpRows> softmax(unit_of(score));
  auto bias = Shared::bias();

  for (int step = 0; step < task.tile_count; ++step) {
    fetch(step + 1, next);
    const PlannedTile after_next = task.tile(step + 2);

    const TileScores<T, Score, PlanRows::queries, C::kShape> pairs(
        score, {args.schedule, current, warp_row},
        {task.head, first_query + warp_row, current.col * kKeys, next.col * kKeys});
    Accumulator<kWarpRows, kKeys> scores;
    multiply<C::kSize>(scores, q, Shared::k(step % 2).view());
    pairs.to_scores(scores, bias);
    softmax.absorb(scores).apply(out);
    pairs.drop(scores);
    multiply<kKeys>(out, RegisterTile<T, kWarpRows, kKeys>(scores),
                    Shared::v(step % 2).transposed());

    current = next;
    next = after_next;
    await_copies();  // the next stage has arrived, and every warp is done with this one
  }

  const int query = first_query + warp_row;
  softmax.finish(args, task.head, query, kept_scale_of(score)).apply(out);
  SpoiledQueries<kWarpRows> spoiled;
  spoiled.note(args, task.head, query, out);
  Shared::q().write_through(warp_row, out, args.out[task.head].from(first_query));
  spoiled.template redo<C::kSize>(args, score, {args.schedule, {C::kRows, kKeys}});
}

}  // namespace blksprs::cuda

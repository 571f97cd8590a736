// Attention's gradients with wgmma, in the one pass over the transposed plan of
// ampere/backward.cuh:
//   Pᵀ = exp(scale K Qᵀ - L)       dSᵀ = Pᵀ ∘ (V dOᵀ - δ)
//   dV += Pᵀ dO                    dK += scale dSᵀ Q              dQ += scale dS K
//
// Tiling: a block takes rows of the plan until none is left, and each consumer warpgroup 64 of a
// row's keys, whose dK and dV stay in its registers. The producer keeps a ring of Q, dO, L and δ
// filled by TMA. dSᵀ passes through shared memory, so that the warpgroups can share out dQ in parts
// of 64×64, which they add to f32 sums in global memory. As the second of two passes, after
// query_gradients.cuh, it leaves dQ out.
#pragma once

#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/term_stages.cuh"
#include "cuda/attention/query_fours.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kPartSide = 64;
/// A warp's 16 rows of a part, in the order of QuerySums.
constexpr int kFoursPerWarp = 16 * kPartSide / 4;

enum class Passes { one, two };

template <class Element, int kHeadSize, int kKeyCount, int kQueryCount, class ScoreType,
          Passes kPasses>
struct Config : Team<kKeyCount / kGroupRows, 2 * kGroupRows / kKeyCount> {
  using T = Element;
  using Score = ScoreType;
  static constexpr bool kHasBias = Score::kTraits.bias_bytes > 0;
  static constexpr int kSize = kHeadSize;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kQueries = kQueryCount;
  static constexpr TileShape kShape{kKeys, kQueries};
  static constexpr bool kSumsDq = kPasses == Passes::one;
  /// Of dQ, for each warpgroup.
  static constexpr int kParts = kQueries / kPartSide * (kSize / kPartSide) / Config::kGroups;

  // As much as shared memory holds.
  static constexpr int kKeyStages = kSize == 64 ? 2 : 1;
  static constexpr int kStages =
      kSumsDq ? (kSize == 64 && kQueries == 64 ? 3 : 2) : (kSize == 128 && kKeys == 64 ? 2 : 4);
  static constexpr int kScoreStages = Config::kGroups;
  /// TMA adds faster than the lanes do, from a copy in shared memory.
  static constexpr bool kAddsByTma = kSumsDq && kParts == 1;
};

template <class C>
struct SharedMemory {
  using KeyTile = SharedTile<typename C::T, C::kKeys, C::kSize>;
  using QueryTile = SharedTile<typename C::T, C::kQueries, C::kSize>;
  struct Keys {
    Storage<KeyTile> k;
    Storage<KeyTile> v;
  };
  struct Queries {
    Storage<QueryTile> q;
    Storage<QueryTile> dout;
  };
  struct Vectors {
    float shifts[C::kQueries];
    float deltas[C::kQueries];
  };

  __device__ void initialise() {
    key_ring.initialise(C::kWarps);
    query_ring.initialise(C::kWarps);
    ds_written.initialise(C::kWarps * kWarpSize);
  }

  Keys keys[C::kKeyStages];
  Queries queries[C::kStages];
  Storage<SharedTile<typename C::T, C::kSumsDq ? C::kKeys : 1, C::kQueries>> ds[C::kScoreStages];
  float4 dq[C::kWarps][C::kAddsByTma ? kFoursPerWarp : 1];
  Vectors vectors[C::kStages];
  Assignment tasks[C::kKeyStages];
  PlannedTile tiles[C::kStages];
  int next_cols[C::kStages];
  Ring<C::kKeyStages> key_ring;
  Ring<C::kStages> query_ring;
  Barrier ds_written;
  TermStages<typename C::Score, PlanRows::keys, C::kShape, C::kStages,
             room_for_terms(C::kBlocks, sizeof(keys) + sizeof(queries) + sizeof(ds) + sizeof(dq) +
                                            sizeof(vectors))>
      terms;
};

template <class C>
__device__ void produce(const WgmmaBackward<typename C::T>& args, const typename C::Score& score,
                        SharedMemory<C>& shared) {
  using Shared = SharedMemory<C>;
  uint32_t rows = 0;
  uint32_t steps = 0;
  bool lacks_keys = false;
  const auto load_keys = [&](const Assignment& task) {
    const uint32_t stage = rows % C::kKeyStages;
    const Coordinates at = args.tasks.at_keys(task, task.first_row);
    Barrier& arrival = shared.key_ring.acquire(rows++);
    shared.tasks[stage] = task;
    arrival.arrive_and_expect(sizeof(typename Shared::Keys));
    load_tile<Reuse::none>(shared.keys[stage].k.tile(), args.k, at, arrival);
    load_tile<Reuse::none>(shared.keys[stage].v.tile(), args.v, at, arrival);
  };
  const auto load_queries = [&](const Assignment& task, PlannedTile tile, int next_col) {
    const uint32_t stage = steps % C::kStages;
    const int query = tile.col * C::kQueries;
    const int64_t index = args.work.index(task.head, query);
    auto& vectors = shared.vectors[stage];
    Barrier& arrival = shared.query_ring.acquire(steps++);
    shared.tiles[stage] = tile;
    if constexpr (C::kHasBias) shared.next_cols[stage] = next_col;
    arrival.arrive_and_expect(sizeof(typename Shared::Queries) + sizeof(vectors) +
                              shared.terms.kBytes);
    shared.terms.load(stage, score, task.head, task.first_row, query, arrival);
    load_tile(shared.queries[stage].q.tile(), args.q, args.tasks.at(task, query), arrival);
    load_bytes(vectors.shifts, args.work.shifts + index, sizeof(vectors.shifts), arrival);
    load_tile(shared.queries[stage].dout.tile(), args.dout, args.tasks.at(task, query), arrival);
    load_bytes(vectors.deltas, args.work.deltas + index, sizeof(vectors.deltas), arrival);
  };
  args.tasks.for_each(
      C::kKeys, [&](const Assignment&) { lacks_keys = true; },
      [&](const Assignment& task, PlannedTile tile, int next_col) {
        // The first queries need not wait until the last row lets go of its keys.
        if (task.tile_count > 0) load_queries(task, tile, next_col);
        if (lacks_keys) load_keys(task);
        lacks_keys = false;
      });
  Barrier& arrival = shared.key_ring.acquire(rows);
  shared.tasks[rows % C::kKeyStages].tile_count = Assignment::kEnd;
  arrival.arrive();
}

/// One warp's side of the stream of tiles.
template <class C>
class Consumer {
 public:
  using T = typename C::T;
  using Score = typename C::Score;

  __device__ Consumer(const WgmmaBackward<typename C::T>& args, const Score& score,
                      SharedMemory<C>& shared, int warp)
      : args_(args), score_(score), shared_(shared), warp_(warp) {}

  __device__ void run() {
    for (uint32_t row = 0;; ++row) {
      shared_.key_ring.await(row);
      const Assignment task = shared_.tasks[row % C::kKeyStages];
      if (task.is_end()) return await_stores();
      const Keys& keys = shared_.keys[row % C::kKeyStages];
      Gradient dk;
      Gradient dv;
      for (int left = task.tile_count; left > 0; --left, ++step_) visit(task, keys, dk, dv);

      // Only this warp reads its rows of V, so they are free as a way out.
      dk *= score_.scale.as();
      keys.v.tile().write_through(16 * warp_, dv, args_.dv[task.head].from(task.first_row));
      keys.v.tile().write_through(16 * warp_, dk, args_.dk[task.head].from(task.first_row));
      shared_.key_ring.release(row);
      args_.work.check(dk);
    }
  }

 private:
  using Keys = typename SharedMemory<C>::Keys;
  using Gradient = Accumulator<16, C::kSize>;
  using Rounded = RegisterTile<T, 16, C::kQueries>;

  __device__ void visit(const Assignment& task, const Keys& keys, Gradient& dk, Gradient& dv) {
    const uint32_t stage = step_ % C::kStages;
    const auto q = shared_.queries[stage].q.tile();
    const auto dout = shared_.queries[stage].dout.tile();
    const ColumnVectors vectors{shared_address(shared_.vectors[stage].shifts),
                                shared_address(shared_.vectors[stage].deltas)};
    const int group_row = warp_ / 4 * kGroupRows;
    shared_.query_ring.await(step_);
    auto p = start_product<C::kSize, C::kQueries>(keys.k.tile().view(group_row), q.view());
    Accumulator<16, C::kQueries> ds(Unset{});
    const auto start_dp = [&] {
      start_adding<C::kSize, false>(ds, keys.v.tile().view(group_row), dout.view());
    };
    if constexpr (!C::kHasBias) start_dp();  // a bias needs those registers first
    const PlannedTile tile = shared_.tiles[stage];
    const auto pairs = tile_scores<T, PlanRows::keys, C::kShape>(
        score_, {args_.tasks.schedule, tile, 16 * warp_},
        {task.head, task.first_row + 16 * warp_, tile.col * C::kQueries,
         shared_.next_cols[stage] * C::kQueries},
        shared_.terms.slices(stage, score_, task.head, task.first_row, tile.col * C::kQueries));

    await_products<C::kHasBias ? 0 : 1>(p);
    const auto weighed = pairs.weigh(p, vectors);
    pin(p);
    if constexpr (C::kHasBias) start_dp();
    shared_.query_ring.await(step_);  // over at once, but keeps the next wait behind the weights
    await_products(ds);
    const Rounded weights = pairs.pass_back(ds, p, weighed, vectors);

    const Rounded rounded_ds(ds);
    start_adding<C::kQueries>(dv, weights, dout.transposed());
    if constexpr (C::kSumsDq) share(rounded_ds);
    start_adding<C::kQueries>(dk, rounded_ds, q.transposed());
    if constexpr (C::kSumsDq) {
      add_to_dq(task.head, tile.col * C::kQueries, keys, dk, dv);
    } else {
      finish_keys<0>(dk, dv);
    }
  }

  /// Waits for all products but the last `kPending`, which do not read the queries.
  template <int kPending>
  __device__ void finish_keys(Gradient& dk, Gradient& dv) {
    await_products<kPending>(dk, dv);
    shared_.query_ring.release(step_);
  }

  __device__ void share(const Rounded& ds) {
    if (C::kScoreStages == 1) meet_at(1, kGroupThreads);  // all have read the last dSᵀ
    store(ds_tile().view(16 * warp_), ds);
    publish_shared();
    shared_.ds_written.arrive();
  }

  __device__ void add_to_dq(uint32_t head, int first_query, const Keys& keys, Gradient& dk,
                            Gradient& dv) {
    shared_.ds_written.await(step_);
#pragma unroll 1  // registers hold one part at a time
    for (int n = 0; n < C::kParts; ++n) {
      const int part = warp_ / 4 * C::kParts + n;
      const int query = part / (C::kSize / kPartSide) * kPartSide;
      const int col = part % (C::kSize / kPartSide) * kPartSide;
      auto dq = start_product<C::kKeys, kPartSide>(ds_tile().transposed(0, query),
                                                   keys.k.tile().transposed(0, col));
      if (n == 0) finish_keys<1>(dk, dv);
      await_products(dq);
      add_to_sums(dq,
                  args_.work.sums_at(C::kSize, head, first_query + query + warp_ % 4 * 16, col));
    }
  }

  __device__ auto ds_tile() const { return shared_.ds[step_ % C::kScoreStages].tile(); }

  __device__ void add_to_sums(const Accumulator<16, kPartSide>& dq, float4* sums) {
    if constexpr (C::kAddsByTma) {
      float4* staging = shared_.dq[warp_];
      await_stores();
      for_each_four<C::kSize>(dq, staging, [](float4* place, float4 four) { *place = four; });
      publish_shared();
      __syncwarp();
      if (is_elected_lane()) add_floats(sums, shared_address(staging), sizeof(shared_.dq[0]));
    } else {
      for_each_four<C::kSize>(dq, sums, atomic_add);
    }
  }

  const WgmmaBackward<typename C::T>& args_;
  const Score& score_;
  SharedMemory<C>& shared_;
  int warp_;
  uint32_t step_ = 0;
};

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    attention_backward_wgmma(const __grid_constant__ WgmmaBackward<typename C::T> args,
                             const __grid_constant__ typename C::Score score) {
  produce_and_consume<C, SharedMemory<C>, Consumer<C>>(args, score, args.q, args.k, args.v,
                                                       args.dout);
}

}  // namespace blksprs::cuda

// dQ with wgmma and without atomics, in a pass of its own before the one for dK and dV:
//   δ = rowsum(dO ∘ O) - dL        P = exp(scale Q Kᵀ - L)
//   dS = P ∘ (dO Vᵀ - δ)           dQ += scale dS K
// It also sums the gradients of what the score looks up.
//
// Tiling: a block takes rows of the plan until none is left, and each consumer warpgroup 64 of a
// row's queries, whose Q, dO and dQ stay in its registers. The producer keeps a ring of K and V
// filled by TMA, and fetches the next row's Q, dO and O while this one is worked on.
#pragma once

#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/term_stages.cuh"
#include "cuda/attention/query_rows.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class Element, int kHeadSize, int kQueryCount, int kKeyCount, class ScoreType>
struct Config : Team<kQueryCount / kGroupRows, 2 * kGroupRows / kQueryCount> {
  using T = Element;
  using Score = ScoreType;
  static constexpr int kSize = kHeadSize;
  static constexpr int kQueries = kQueryCount;
  static constexpr int kKeys = kKeyCount;
  static constexpr TileShape kShape{kQueries, kKeys};
  static constexpr int kBiasBytes = 16 * kKeys * Score::kTraits.bias_bytes;
};

template <class C>
struct SharedMemory {
  struct Queries {
    Storage<SharedTile<typename C::T, C::kQueries, C::kSize>> q, dout, out;
  };
  struct Keys {
    Storage<SharedTile<typename C::T, C::kKeys, C::kSize>> k, v;
  };
  static constexpr int kFixedBytes = sizeof(Queries) + C::kWarps * C::kBiasBytes;
  /// Terms take the place of a fourth stage.
  static constexpr int kStages =
      std::min<int>((kMostTileBytes / C::kBlocks - kFixedBytes) / sizeof(Keys),
                    C::Score::kTraits.has_terms ? 3 : 4);

  __device__ void initialise() {
    query_ring.initialise(C::kWarps);
    key_ring.initialise(C::kWarps);
  }

  Queries queries;
  Keys keys[kStages];
  Assignment task;
  PlannedTile tiles[kStages];
  int next_cols[kStages];
  Ring<1> query_ring;
  Ring<kStages> key_ring;
  uint4 bias[C::kWarps][std::max(C::kBiasBytes / 16, 1)];
  TermStages<typename C::Score, PlanRows::queries, C::kShape, kStages,
             room_for_terms(C::kBlocks, kFixedBytes + sizeof(keys))>
      terms;
};

template <class C>
__device__ void produce(const WgmmaQueryGradients<typename C::T>& args,
                        const typename C::Score& score, SharedMemory<C>& shared) {
  uint32_t rows = 0;
  uint32_t steps = 0;
  args.tasks.for_each(
      C::kQueries,
      [&](const Assignment& task) {
        const Coordinates at = args.tasks.at(task, task.first_row);
        Barrier& arrival = shared.query_ring.acquire(rows++);
        shared.task = task;
        arrival.arrive_and_expect(sizeof(shared.queries));
        load_tile<Reuse::none>(shared.queries.q.tile(), args.q, at, arrival);
        load_tile<Reuse::none>(shared.queries.dout.tile(), args.dout, at, arrival);
        load_tile<Reuse::none>(shared.queries.out.tile(), args.out, at, arrival);
      },
      [&](const Assignment& task, PlannedTile tile, int next_col) {
        if (task.tile_count == 0) return;
        const uint32_t stage = steps % SharedMemory<C>::kStages;
        const Coordinates at = args.tasks.at_keys(task, tile.col * C::kKeys);
        Barrier& arrival = shared.key_ring.acquire(steps++);
        shared.tiles[stage] = tile;
        if constexpr (C::kBiasBytes > 0) shared.next_cols[stage] = next_col;
        arrival.arrive_and_expect(sizeof(shared.keys[stage]) + shared.terms.kBytes);
        shared.terms.load(stage, score, task.head, task.first_row, at.row, arrival);
        load_tile(shared.keys[stage].k.tile(), args.k, at, arrival);
        load_tile(shared.keys[stage].v.tile(), args.v, at, arrival);
      });
  Barrier& arrival = shared.query_ring.acquire(rows);
  shared.task.tile_count = Assignment::kEnd;
  arrival.arrive();
}

/// One warp's side of the stream of tiles.
template <class C>
class Consumer {
 public:
  using Score = typename C::Score;

  __device__ Consumer(const WgmmaQueryGradients<typename C::T>& args, const Score& score,
                      SharedMemory<C>& shared, int warp)
      : args_(args),
        score_(score),
        shared_(shared),
        first_row_(16 * warp),
        bias_(shared_address(shared.bias[warp])) {}

  __device__ void run() {
    for (uint32_t row = 0;; ++row) {
      shared_.query_ring.await(row);
      const Assignment task = shared_.task;
      if (task.is_end()) return;
      const int query = task.first_row + first_row_;
      const auto& [q, dout, out] = shared_.queries;
      const Queries queries(args_.vectors, task.head, query, own_rows(q), own_rows(dout),
                            own_rows(out));
      shared_.query_ring.release(row);

      Gradient dq;
      if (task.tile_count > 0) sum_row({task.head, query, queries}, task.tile_count, dq);
      dq.for_each([&](float& x, int r, int) { x *= queries.factor(r, score_.scale.as()); });
      write_fragments(args_.dq[task.head].from(query), dq);
      args_.vectors.check(dq);
    }
  }

 private:
  using Queries = QueryRows<typename C::T, C::kSize, Score::kTraits.learns>;
  using Gradient = Accumulator<16, C::kSize>;
  using Rounded = RegisterTile<typename C::T, 16, C::kKeys>;
  struct Row {
    uint32_t head;
    int first_query;
    const Queries& queries;
    TileShares<C::kKeys, typename Score::FastTargets> shares{};
  };

  template <class Tile>
  __device__ auto own_rows(const Storage<Tile>& storage) const {
    return typename Queries::Rows(storage.tile().view(first_row_));
  }

  /// dS crosses the loop's edge on purpose. Made and used within one turn, CUDA 13.0's ptxas puts
  /// it into the registers that hold Q, if both have one shape.
  __device__ void sum_row(Row row, int tile_count, Gradient& dq) {
    Rounded ds = product_gradients(row);
    while (--tile_count > 0) {
      add_to(dq, ds);
      ds = product_gradients(row);
    }
    add_to(dq, ds);
    row.shares.end_row(score_, row.head, row.first_query);
  }

  __device__ uint32_t stage() const { return step_ % SharedMemory<C>::kStages; }

  __device__ Rounded product_gradients(Row& row) {
    const Queries& queries = row.queries;
    const auto& [k, v] = shared_.keys[stage()];
    shared_.key_ring.await(step_);
    auto p = start_product<C::kSize, C::kKeys>(queries.q, k.tile().view());
    auto ds = start_product<C::kSize, C::kKeys>(queries.dout, v.tile().view());
    const PlannedTile tile = shared_.tiles[stage()];
    const auto pairs = tile_scores<typename C::T, PlanRows::queries, C::kShape>(
        score_, {args_.tasks.schedule, tile, first_row_},
        {row.head, row.first_query, tile.col * C::kKeys, shared_.next_cols[stage()] * C::kKeys},
        shared_.terms.slices(stage(), score_, row.head, row.first_query - first_row_,
                             tile.col * C::kKeys));

    if constexpr (Score::kTraits.learns) {
      await_products(p, ds);
      pairs.pass_back_and_share(ds, p, queries, bias_, row.shares);
    } else {
      await_products<1>(p);
      const auto weighed = pairs.weigh(p, queries, bias_);
      pin(p);
      shared_.key_ring.await(step_);  // over at once, but keeps the next wait behind the weights
      await_products(ds);
      pairs.pass_back(ds, p, weighed, queries);
    }
    return Rounded(ds);
  }

  __device__ void add_to(Gradient& dq, const Rounded& ds) {
    start_adding<C::kKeys>(dq, ds, shared_.keys[stage()].k.tile().transposed());
    await_products(dq);
    shared_.key_ring.release(step_++);
  }

  const WgmmaQueryGradients<typename C::T>& args_;
  const Score& score_;
  SharedMemory<C>& shared_;
  int first_row_;
  uint32_t step_ = 0;
  BiasStage<C::kKeys> bias_;
};

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    attention_query_gradients_wgmma(const __grid_constant__ WgmmaQueryGradients<typename C::T> args,
                                    const __grid_constant__ typename C::Score score) {
  produce_and_consume<C, SharedMemory<C>, Consumer<C>>(args, score, args.q, args.dout, args.out,
                                                       args.k, args.v);
}

}  // namespace blksprs::cuda

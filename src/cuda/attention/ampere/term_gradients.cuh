// The gradients of the bias, the relative products and the slopes, on tensor cores. Each is a sum
// of entries of dS = P ∘ ((dO Vᵀ) ∘ D - δ), which this pass works out again, by queries: a query's
// sums then belong to one warp, and an unshared bias needs no atomics.
//
// Tiling: a block owns 64 queries of one head, and each warp 16 of those. It visits the plan's
// tiles one at a time, and several blocks on a multiprocessor cover each other's loads.
#pragma once

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/scores/rules.cuh"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class Element, int kHeadSize>
struct Config {
  using T = Element;
  static constexpr int kSize = kHeadSize;
  static constexpr TileShape kShape = term_gradient_tile(kSize);
  static constexpr int kWarps = kShape.rows / 16;
  static constexpr int kThreads = kWarps * kWarpSize;
  using QueryTile = SharedTile<T, kShape.rows, kSize>;
  using KeyTile = SharedTile<T, kShape.cols, kSize>;
};
template <class C>
constexpr Footprint kFootprint{
    C::kThreads, 1,
    2 * (C::QueryTile::kBytes + C::KeyTile::kBytes) + C::kWarps* BiasStage<C::kShape.cols>::kBytes};

template <class T, int kKeys>
__device__ void add_to_bias(const TermSums<float>& sums,
                            const LanePairs<PlanRows::queries, kKeys>& pairs,
                            Accumulator<16, kKeys>& ds) {
  const BiasQuarters<kKeys> quarters(pairs, sums.dbias_offsets);
  const auto assign = []<class Element>(Element* at, const Pack<Element, 8>& values) {
    *reinterpret_cast<Pack<Element, 8>*>(at) = values;
  };
  if (sums.dbias.dtype != ElementType::f32)
    return for_each_run(ds, quarters, static_cast<T*>(sums.dbias.data), assign);
  for_each_run(
      ds, quarters, static_cast<float*>(sums.dbias.data), [&](float* at, const Pack<float, 8>& x) {
        if (!sums.dbias_is_shared) return assign(at, x);
        for (int n = 0; n < 8; n += 4)
          atomic_add(reinterpret_cast<float4*>(at + n), {x[n], x[n + 1], x[n + 2], x[n + 3]});
      });
}

/// Far pairs all pick one row of the table, so a lane adds up each run of equal rows first.
template <class T, int kKeys>
__device__ void add_to_products(const TermArguments<T>& args, int relation, uint32_t head,
                                const LanePairs<PlanRows::queries, kKeys>& pairs,
                                Accumulator<16, kKeys>& ds) {
  struct Run {
    int64_t offset = -1;
    float sum = 0;
  } runs[2];
  const auto end = [&](const Run& run) {
    if (run.sum != 0) atomicAdd(args.sums.dproducts + run.offset, run.sum);
  };
  pairs.for_each(ds, [&](float x, int r, int query, int key) {
    const auto [offset, valid] = args.terms.related(relation, head, query, key);
    if (offset != runs[r].offset) {
      end(runs[r]);
      runs[r] = {offset, 0};
    }
    runs[r].sum += valid ? x : 0;
  });
  end(runs[0]);
  end(runs[1]);
}

template <class T, int kKeys>
__device__ void add_to_terms(const TermArguments<T>& args, TilePlace place,
                             Accumulator<16, kKeys>& ds, float (&dslopes)[2]) {
  const TermsView<float>& terms = args.terms;
  const LanePairs<PlanRows::queries, kKeys> pairs(terms, place);
  if (args.sums.dbias) add_to_bias<T>(args.sums, pairs, ds);
  if (args.sums.dslopes != nullptr) {
    pairs.for_each_distance(ds,
                            [&](float x, int r, float distance) { dslopes[r] -= x * distance; });
  }
  if (args.sums.dproducts == nullptr) return;
  const int turns = args.lanes_take_turns ? 4 : 1;
#pragma unroll 1
  for (int n = 0; n < terms.relation_count * turns; ++n) {
    if (lane_index() % turns == n % turns) add_to_products(args, n / turns, place.head, pairs, ds);
    __syncwarp();
  }
}

template <class C>
__global__ void __launch_bounds__(C::kThreads)
    attention_term_gradients(const __grid_constant__ TermArguments<typename C::T> args,
                             uint32_t first_head) {
  constexpr int kSize = C::kSize;
  constexpr int kQueries = C::kShape.rows;
  constexpr int kKeys = C::kShape.cols;
  using Scores = Accumulator<16, kKeys>;
  using QueryTile = typename C::QueryTile;
  using KeyTile = typename C::KeyTile;
  const GeneralRule<typename C::T> rule(args.terms);
  const QueryTile q(shared_memory());
  const QueryTile dout(shared_memory() + QueryTile::kBytes);
  const KeyTile k(shared_memory() + 2 * QueryTile::kBytes);
  const KeyTile v(shared_memory() + 2 * QueryTile::kBytes + KeyTile::kBytes);

  BiasStage<kKeys> bias(v.corner(0, 0) + KeyTile::kBytes + warp_index() * BiasStage<kKeys>::kBytes);

  const Task task = args.schedule.task_from(first_head, blockIdx.x);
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
  const float shifts[]{args.vectors.shifts[index], args.vectors.shifts[index + 8]};
  // The queries that are left to the redo add nothing here.
  const float deltas[]{shifts[0] == INFINITY ? 0 : args.vectors.deltas[index],
                       shifts[1] == INFINITY ? 0 : args.vectors.deltas[index + 8]};
  float dslopes[2]{};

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

    const TilePlace place{task.head, query, tile.col * kKeys, next.col * kKeys};
    rule.template adjust<PlanRows::queries>(p, place, bias);
    rule.drop(ds, place, rule.kept_scale());
    ds.for_each([&](float& x, int r, int c) {
      x = (x - deltas[r]) * rule.weight(p.values[r][c], shifts[r]);
    });
    hide<C::kShape>(ds, args.schedule, tile, warp_row, 0);
    add_to_terms(args, place, ds, dslopes);
  }

  for (int r = 0; args.sums.dslopes != nullptr && r < 2; ++r) {
    const float total = reduce_lanes<4>(dslopes[r], Plus());
    if (Scores::first_col() == 0 && query + Scores::row(r) < args.in.q.rows())
      args.sums.dslopes[int64_t{task.head} * args.in.q.rows() + query + Scores::row(r)] = total;
  }
}

}  // namespace blksprs::cuda

// O = softmax(scale Q Kᵀ) V with wgmma, by the online softmax of ampere/forward.cuh.
//
// Tiling: a block takes rows of the plan until none is left, and each consumer warpgroup 64 of a
// row's queries, which it keeps in registers. The producer keeps rings of Q, K and V filled by TMA.
// A step starts S = Q Kᵀ for one tile and O += P V for the tile before, even if that belongs to the
// row before, so the softmax begins while the second product runs. A multiprocessor holds two or
// three warpgroups, and the products of one cover the rest of the others' softmax.
// Under a given score, tiles go from last to first, and most take OnlineSoftmax's short way.
#pragma once

#include "cuda/attention/exact_rows.cuh"
#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/term_stages.cuh"
#include "cuda/attention/scores/softmax.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

/// As many small blocks as registers and shared memory allow.
constexpr int blocks_for(int size, int side, ScoreTraits score) {
  return side > kGroupRows ? 1 : size == 64 && !score.drops ? 3 : 2;
}

/// Tiles are square.
template <class Element, int kHeadSize, int kTileSide, class ScoreType>
struct Config : Team<kTileSide / kGroupRows, blocks_for(kHeadSize, kTileSide, ScoreType::kTraits)> {
  using T = Element;
  using Score = ScoreType;
  static constexpr int kSize = kHeadSize;
  static constexpr int kSide = kTileSide;
  static constexpr TileShape kShape{kSide, kSide};
  static constexpr int kQueryStages = kSize == 64 ? 2 : 1;
  static constexpr int kBiasBytes = 16 * kSide * Score::kTraits.bias_bytes;
  static constexpr int kStages = kSize == 64 && kBiasBytes == 0 ? 3 : 2;
};

template <class C>
struct SharedMemory {
  using Tile = SharedTile<typename C::T, C::kSide, C::kSize>;

  __device__ void initialise() {
    q_ring.initialise(C::kWarps);
    k_ring.initialise(C::kWarps);
    v_ring.initialise(C::kWarps);
  }

  Storage<Tile> q[C::kQueryStages];
  Storage<Tile> k[C::kStages];
  Storage<Tile> v[C::kStages];
  Storage<SharedTile<typename C::T, 16, C::kSize>> out[C::kWarps];
  Assignment tasks[C::kQueryStages];  // beside Q
  PlannedTile tiles[C::kStages];      // beside K
  int next_cols[C::kStages];
  Ring<C::kQueryStages> q_ring;
  Ring<C::kStages> k_ring;
  Ring<C::kStages> v_ring;
  uint4 bias[C::kWarps][std::max(C::kBiasBytes / 16, 1)];
  /// One more stage than K has, since they are read after K is released.
  TermStages<typename C::Score, PlanRows::queries, C::kShape, C::kStages + 1,
             room_for_terms(C::kBlocks,
                            sizeof(q) + sizeof(k) + sizeof(v) + sizeof(out) + sizeof(bias))>
      terms;
};

template <class C>
__device__ void produce(const WgmmaForward<typename C::T>& args, const typename C::Score& score,
                        SharedMemory<C>& shared) {
  using Shared = SharedMemory<C>;
  uint32_t rows = 0;
  uint32_t steps = 0;
  Coordinates last_keys{};
  const auto load_last_values = [&] {  // a step late, in the order of their use
    if (steps == 0) return;
    Barrier& arrival = shared.v_ring.acquire(steps - 1);
    arrival.arrive_and_expect(Shared::Tile::kBytes);
    load_tile(shared.v[(steps - 1) % C::kStages].tile(), args.v, last_keys, arrival);
  };
  // Many scores favour the latest keys. Starting with those spares the softmax a leap in each tile.
  args.tasks.template for_each<C::Score::kTraits.is_given>(
      C::kSide,
      [&](const Assignment& task) {
        const uint32_t stage = rows % C::kQueryStages;
        Barrier& arrival = shared.q_ring.acquire(rows++);
        shared.tasks[stage] = task;
        arrival.arrive_and_expect(Shared::Tile::kBytes);
        load_tile<Reuse::none>(shared.q[stage].tile(), args.q, args.tasks.at(task, task.first_row),
                               arrival);
      },
      [&](const Assignment& task, PlannedTile tile, int next_col) {
        const Coordinates keys = args.tasks.at_keys(task, tile.col * C::kSide);
        Barrier& arrival = shared.k_ring.acquire(steps);
        shared.tiles[steps % C::kStages] = tile;
        if constexpr (C::kBiasBytes > 0) shared.next_cols[steps % C::kStages] = next_col;
        arrival.arrive_and_expect(Shared::Tile::kBytes + shared.terms.kBytes);
        load_tile(shared.k[steps % C::kStages].tile(), args.k, keys, arrival);
        shared.terms.load(steps, score, task.head, task.first_row, max(keys.row, 0), arrival);
        load_last_values();
        last_keys = keys;
        ++steps;
      });
  load_last_values();
  Barrier& arrival = shared.q_ring.acquire(rows);
  shared.tasks[rows % C::kQueryStages].tile_count = Assignment::kEnd;
  arrival.arrive();
}

/// One warp's side of the stream of tiles.
template <class C>
class Consumer {
 public:
  using Score = typename C::Score;

  __device__ Consumer(const WgmmaForward<typename C::T>& args, const Score& score,
                      SharedMemory<C>& shared, int warp)
      : args_(args),
        score_(score),
        shared_(shared),
        warp_(warp),
        softmax_(unit_of(score)),
        bias_(shared_address(shared.bias[warp])) {}

  __device__ void run() {
    begin_row();
    Scores scores = start_scores();
    await_products(scores);
    weigh(take_tile(), scores);
    weights_ = Weights(scores);

    while (!task_.is_end()) {
      advance_to_last_tile();
      const int query = task_.first_row + 16 * warp_;
      const uint32_t head = task_.head;
      const Coordinates target = args_.tasks.at(task_, query);
      const RowFactors inverses =
          softmax_.finish(args_.attention, head, query, kept_scale_of(score_));
      begin_row();
      if (task_.is_end()) {
        start_values();
        await_products(out_);
      } else {
        advance();
      }
      inverses.apply(out_);
      write_rows(out_, shared_.out[warp_].tile(), args_.out, target);
      spoiled_.note(args_.attention, head, query, out_);
      out_ = {};
    }
    if (!spoiled_.any()) return await_stores();
    await_stores_in_memory();
    spoiled_.template redo<C::kSize>(args_.attention, score_,
                                     {args_.tasks.schedule, {C::kSide, C::kSide}});
  }

 private:
  using Scores = Accumulator<16, C::kSide>;
  using Weights = RegisterTile<typename C::T, 16, C::kSide>;
  using Queries = RegisterTile<typename C::T, 16, C::kSize>;

  __device__ void begin_row() {
    const uint32_t stage = row_ % C::kQueryStages;
    shared_.q_ring.await(row_);
    task_ = shared_.tasks[stage];
    q_ = Queries(shared_.q[stage].tile().view(16 * warp_));
    shared_.q_ring.release(row_++);
    tiles_left_ = task_.tile_count;
    softmax_ = SoftmaxFor<Score, 16>(unit_of(score_));
  }

  __device__ Scores start_scores() {
    shared_.k_ring.await(step_);
    return start_product<C::kSize, C::kSide>(q_, shared_.k[step_ % C::kStages].tile().view());
  }

  /// Once its product is done.
  __device__ auto take_tile() {
    const PlannedTile tile = shared_.tiles[step_ % C::kStages];
    const int key = max(tile.col, 0) * C::kSide;  // a row without tiles has one at column -1
    const auto pairs = tile_scores<typename C::T, PlanRows::queries, C::kShape>(
        score_, {args_.tasks.schedule, tile, 16 * warp_},
        {task_.head, task_.first_row + 16 * warp_, key,
         shared_.next_cols[step_ % C::kStages] * C::kSide},
        shared_.terms.slices(step_, score_, task_.head, task_.first_row, key));
    shared_.k_ring.release(step_++);
    --tiles_left_;
    return pairs;
  }

  template <class Pairs>
  __device__ RowFactors<16> weigh(const Pairs& pairs, Scores& scores) {
    pairs.to_scores(scores, bias_);
    const RowFactors decay = softmax_.absorb(scores);
    pairs.drop(scores);
    return decay;
  }

  /// For the tile that was weighed last.
  __device__ void start_values() {
    shared_.v_ring.await(step_ - 1);
    start_adding<C::kSide>(out_, weights_, shared_.v[(step_ - 1) % C::kStages].tile().transposed());
  }

  __device__ void await_values() {
    await_products(out_);
    shared_.v_ring.release(step_ - 2);
  }

  /// Adds the last tile's values and weighs the next. Returns the decay of the sums so far.
  __device__ RowFactors<16> advance() {
    Scores scores = start_scores();
    start_values();
    await_products<1>(scores);
    const RowFactors decay = weigh(take_tile(), scores);
    pin(scores);
    await_values();
    weights_ = Weights(scores);
    return decay;
  }

  __device__ void advance_to_last_tile() {
    constexpr ScoreTraits kTraits = Score::kTraits;
    if constexpr (!kTraits.is_given || !kTraits.softmax || !kTraits.is_light()) {
      while (tiles_left_ > 0) advance().apply(out_);
    } else {
      // The short way hides the score's arithmetic behind the exponentials.
      for (bool has_leapt = false; tiles_left_ > 0;) {
        Scores scores = start_scores();
        start_values();
        await_products<1>(scores);
        const auto pairs = take_tile();
        await_values();
        if (const auto scorer = pairs.scorer();
            !has_leapt && pairs.is_full() && scorer.is_steady()) {
          const auto score_at = [&](int r, int c) {
            return scorer.template form<true>()(scores.values[r][c], 0, r, c).value;
          };
          if (softmax_.try_to_absorb(weights_, score_at)) continue;
        }
        const RowFactors decay = weigh(pairs, scores);
        weights_ = Weights(scores);
        decay.apply(out_);
        has_leapt = decay.matter;
      }
    }
  }

  const WgmmaForward<typename C::T>& args_;
  const Score& score_;
  SharedMemory<C>& shared_;
  int warp_;
  uint32_t row_ = 0;
  uint32_t step_ = 0;
  int tiles_left_;
  Assignment task_;
  Queries q_{Unset{}};
  Weights weights_{Unset{}};
  SoftmaxFor<Score, 16> softmax_;
  BiasStage<C::kSide> bias_;
  SpoiledQueries<16> spoiled_;
  Accumulator<16, C::kSize> out_;
};

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    attention_forward_wgmma(const __grid_constant__ WgmmaForward<typename C::T> args,
                            const __grid_constant__ typename C::Score score) {
  produce_and_consume<C, SharedMemory<C>, Consumer<C>>(args, score, args.q, args.k, args.v,
                                                       args.out);
}

}  // namespace blksprs::cuda

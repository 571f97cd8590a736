// A kernel for small scattered tiles, which L2 cannot deliver one by one as fast as they are
// multiplied. A warp owns a row of 16×16 tiles. A block's producer sweeps all of two matrices of a
// head through a ring, and each warp picks out the tiles of its row as they go by. So the rows of a
// block share one load, however far apart their tiles lie. A row far longer than the others gets a
// block to itself, whose warps take its tiles in turn.
//
// A Pass says what a warp does: it is constructed for a row, adds the tiles that it visits to its
// `sums`, and finishes.
#pragma once

#include "cuda/attention/exact_rows.cuh"
#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/scores/softmax.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kSide = kSweptTile.rows;
using Scores = Accumulator<kSide, kSide>;

template <class T, int kSize, int kRows>
struct Stage {
  using Tile = SharedTile<T, kRows, kSize>;

  Storage<Tile> scored;  // K or Q
  Storage<Tile> other;   // V or dO
  float shifts[kRows];
  float deltas[kRows];
};

/// The addresses that a lane gives to ldmatrix for the top left of a stage, and of its transpose.
struct LaneOffsets {
  /// The shuffles keep the compiler from working them out again for every tile.
  template <class Tile>
  __device__ explicit LaneOffsets(Tile tile)
      : straight(__shfl_sync(kAllLanes, tile.view().template row_address<Role::right>(0, 0),
                             lane_index())),
        turned(__shfl_sync(kAllLanes, tile.transposed().template row_address<Role::right>(0, 0),
                           lane_index())) {}

  uint32_t straight;
  uint32_t turned;
};

/// A tile of a warp's row, in the stage that holds its columns.
template <class Stage>
struct Visit {
  using Tile = typename Stage::Tile;

  /// The tile's rows of a swept matrix, or their transpose, as the right side of a product.
  template <bool kTransposed>
  struct View {
    using Element = typename Tile::Element;

    template <Role>
    __device__ Fragment fragment(int row, int col) const {
      const int across = kTransposed ? row : col;
      return load_fragment<kTransposed>((start ^ across % 64 * 2) + matrix +
                                        Tile::offset(0, across / 64 * 64));
    }

    uint32_t start;
    uint32_t matrix;
  };

  __device__ View<false> scored() const { return {start() + lane.straight, 0}; }
  __device__ View<true> scored_transposed() const { return {start() + lane.turned, 0}; }
  __device__ View<false> other() const { return {start() + lane.straight, Tile::kBytes}; }
  __device__ View<true> other_transposed() const { return {start() + lane.turned, Tile::kBytes}; }
  __device__ ColumnVectors vectors() const {
    return {shared_address(stage.shifts + first_row), shared_address(stage.deltas + first_row)};
  }
  __device__ uint32_t start() const { return stage.scored.tile().corner(first_row, 0); }

  /// own × scoredᵀ.
  template <class T, int kSize>
  __device__ Scores products(const RegisterTile<T, kSide, kSize>& own) const {
    Scores sums;
    multiply<kSize>(sums, own, scored());
    return sums;
  }

  const Stage& stage;
  LaneOffsets lane;
  int first_row;  ///< in the stage
};

/// Every `stride`-th of a row's tiles, from the `first` on. The lanes hold 32 of them at a time.
class TileReader {
 public:
  __device__ TileReader(const Task& row, int first, int stride)
      : row_(row), first_(first), stride_(stride) {
    advance();
  }

  __device__ bool has_one_before(int col) const { return static_cast<uint32_t>(front_.col) < col; }
  __device__ PlannedTile take() {
    const PlannedTile tile = front_;
    advance();
    return tile;
  }

 private:
  __device__ void advance() {
    if (next_ % kWarpSize == 0) held_ = row_.tile(first_ + (next_ + lane_index()) * stride_);
    front_ = {__shfl_sync(kAllLanes, held_.col, next_), __shfl_sync(kAllLanes, held_.mask, next_)};
    ++next_;
  }

  Task row_;
  int first_;
  int stride_;
  int next_ = 0;
  PlannedTile held_;
  PlannedTile front_;
};

template <template <class, int, class> class PassOf, class Element, int kSize, int kGroups,
          class ScoreType>
struct Config : Team<kGroups> {
  using T = Element;
  using Score = ScoreType;
  using Pass = PassOf<T, kSize, Score>;
  using Arguments = Sweep<typename Pass::Arguments>;
  static constexpr int kHeadSize = kSize;
  static constexpr int kRows = swept_rows(kSize);
  using Stage = cuda::Stage<T, kSize, kRows>;
  static constexpr int kStages = kMostTileBytes / sizeof(Stage);
};

template <class C>
struct SharedMemory {
  __device__ void initialise() { ring.initialise(C::kWarps); }

  typename C::Stage stages[C::kStages];
  typename C::Pass::Sums handed_over[kWarpSize];
  Ring<C::kStages> ring;
};

template <class C>
__device__ void produce(const typename C::Arguments& args, SharedMemory<C>& shared) {
  constexpr bool kHasVectors = C::Pass::kRows == PlanRows::keys;
  uint32_t item = 0;
  args.for_each_task([&](uint32_t head, uint32_t) {
    const uint32_t swept = head / args.group;
    Coordinates at{0, 0, static_cast<int>(swept % args.heads),
                   static_cast<int>(swept / args.heads)};
    for (; at.row < args.length; at.row += C::kRows, ++item) {
      auto& stage = shared.stages[item % C::kStages];
      Barrier& arrival = shared.ring.acquire(item);
      arrival.arrive_and_expect(2 * sizeof(stage.scored) + kHasVectors * 2 * sizeof(stage.shifts));
      load_tile(stage.scored.tile(), args.scored, at, arrival);
      load_tile(stage.other.tile(), args.other, at, arrival);
      if constexpr (kHasVectors) {
        const QueryVectors& vectors = args.pass.vectors;
        load_bytes(stage.shifts, vectors.shifts + vectors.index(head, at.row), sizeof(stage.shifts),
                   arrival);
        load_bytes(stage.deltas, vectors.deltas + vectors.index(head, at.row), sizeof(stage.deltas),
                   arrival);
      }
    }
  });
}

template <class C>
__device__ void add_to_first_warp(typename C::Pass::Sums& sums, SharedMemory<C>& shared, int warp) {
#pragma unroll 1
  for (int giver = 1; giver < C::kWarps; ++giver) {
    if (warp == giver) shared.handed_over[lane_index()] = sums;
    meet_at(1, C::kWarps * kWarpSize);
    if (warp == 0) sums.add(shared.handed_over[lane_index()]);
    meet_at(1, C::kWarps * kWarpSize);
  }
}

template <class C>
__device__ void consume(const typename C::Arguments& args, const typename C::Score& score,
                        SharedMemory<C>& shared, int warp) {
  using Pass = typename C::Pass;
  using Stage = typename C::Stage;
  const Schedule& schedule = args.schedule;
  const LaneOffsets lane(typename Stage::Tile(0));
  uint32_t item = 0;
  SpoiledQueries<kSide> spoiled;
  args.for_each_task([&](uint32_t head, uint32_t part) {
    // Each of the other parts gets longer rows and shorter ones.
    const bool is_long = part < args.long_rows;
    const Task row =
        schedule.task_or_empty(head, is_long ? part : part + warp * (args.parts - args.long_rows));
    Pass pass(args.pass, score, head, row.row * kSide);
    TileReader tiles(row, is_long ? warp : 0, is_long ? C::kWarps : 1);
    for (int col = 0; col * kSide < args.length; col += C::kRows / kSide, ++item) {
      const Stage& stage = shared.stages[item % C::kStages];
      const int end = col + C::kRows / kSide;
      shared.ring.await(item);
      while (tiles.has_one_before(end)) {
        const PlannedTile tile = tiles.take();
        const TileScores<typename C::T, typename C::Score, Pass::kRows, kSweptTile> pairs(
            score, {schedule, tile, 0}, {head, row.row * kSide, tile.col * kSide});
        pass.visit(pairs, Visit<Stage>{stage, lane, (tile.col - col) * kSide});
      }
      shared.ring.release(item);
    }
    if (is_long) add_to_first_warp(pass.sums, shared, warp);
    if (is_long && warp > 0) return;
    pass.finish(args.pass, score, head, row.row * kSide);
    if constexpr (Pass::kMaySpoil) spoiled.note(args.pass, head, row.row * kSide, pass.sums.out);
  });
  if constexpr (Pass::kMaySpoil)
    spoiled.template redo<C::kHeadSize>(args.pass, score, {schedule, {kSide, kSide}});
}

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    attention_sweep(const __grid_constant__ typename C::Arguments args,
                    const __grid_constant__ typename C::Score score) {
  C::template run<SharedMemory<C>>(
      [&](auto& shared, int warp) {
        if (warp == 0 && is_elected_lane()) produce(args, shared);
      },
      [&](auto& shared, int warp) { consume(args, score, shared, warp); });
}

}  // namespace blksprs::cuda

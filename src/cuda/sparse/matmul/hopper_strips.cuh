// c = a bᵀ in f16 or bf16 with wgmma, where one of the three is sparse.
//
// Tiling: a block takes strips (strip_geometry.cuh) until none is left. One producer warp deals
// them out, and three gather 64 of the depth at a time into a ring, a TMA box for each lane. Each
// consumer warpgroup holds two slabs of 64 of the wide side. Those are wgmma's rows, so that the
// narrow side can be as small as 16.
#pragma once

#include "cuda/sparse/matmul/strip_geometry.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

/// A warp issues one box after another, and a single one would fall behind with small boxes.
constexpr int kLoaders = 3;
constexpr int kSlabsPerGroup = 2;

/// One side's part of a stage, [kOuter, kStep], which arrives in boxes of kBoxOuter × kBoxDepth. If
/// `kTurned`, its outer axis is the adjacent one.
template <class T, int kOuter, int kBoxOuter, int kBoxDepth, bool kTurned>
struct SideStage {
  static constexpr TileShape kBox = factor_box(kBoxOuter, kBoxDepth, kTurned);
  static constexpr int kBoxes = kOuter / kBoxOuter * (kStep / kBoxDepth);

  __device__ static Corner place_of(int box) {
    return {0, box % (kOuter / kBoxOuter) * kBoxOuter, box / (kOuter / kBoxOuter) * kBoxDepth};
  }

  __device__ void load(Corner place, const TensorMap& map, Corner from, Barrier& arrival) const {
    const auto stored = [](Corner at) {
      return kTurned ? Coordinates{at.outer, at.depth, at.matrix}
                     : Coordinates{at.depth, at.outer, at.matrix};
    };
    load_box(storage.tile().corner(stored(place).row, stored(place).col), map, stored(from),
             arrival);
  }

  __device__ auto rows_from(int row) const {
    if constexpr (kTurned) {
      return storage.tile().transposed(0, row);
    } else {
      return storage.tile().view(row);
    }
  }

  Storage<SharedTile<T, kTurned ? kStep : kOuter, kTurned ? kOuter : kStep, kBox.cols>> storage;
};

template <class Element, class Kind, int kNarrowSide, bool kWideTurned, bool kNarrowTurned>
struct Config : Team<kStripWidth / kSlabsPerGroup / kGroupRows, 1, 56> {
  using T = Element;
  using Strips = Kind;
  static constexpr int kNarrow = kNarrowSide;
  static constexpr StripBoxes kBoxes{Strips::kSparseResult, kNarrow};
  static constexpr int kPiece = kBoxes.piece;
  using Wide = SideStage<T, kStripWidth, kBoxes.wide_outer, kBoxes.depth, kWideTurned>;
  using Narrow = SideStage<T, kNarrow, kPiece, kBoxes.depth, kNarrowTurned>;
};

template <class C>
struct SharedMemory {
  struct Stage {
    typename C::Wide wide;
    typename C::Narrow narrow;
  };
  using Slab = Storage<SharedTile<typename C::T, kGroupRows, C::kNarrow>>;
  static constexpr int kStages = (kMostTileBytes - C::kGroups * sizeof(Slab)) / sizeof(Stage);

  __device__ void initialise() {
    strip_ring.initialise(C::kWarps + kLoaders);
    ring.initialise(C::kWarps);
  }

  Stage stages[kStages];
  Slab out[C::kGroups];
  Strip strip;  // of a negative batch after the last
  Ring<1> strip_ring;
  Ring<kStages> ring;
};

template <class C, class Strips>
__device__ void deal(const StripArguments<Strips>& args, SharedMemory<C>& shared) {
  const uint32_t count = args.strips.count();
  for (uint32_t dealt = 0, index = blockIdx.x;; ++dealt, index = args.queue.next(count)) {
    Strip strip = index < count ? args.strips.strip(index) : Strip{-1, 0, 0, 0, 0, 0, 0, 0};
    Barrier& arrival = shared.strip_ring.acquire(dealt);
    if constexpr (Strips::kSparseResult) {
      if (args.strips.joins && dealt > 0)
        strip.first_step = __ldcg(&args.strips.header->current_step) % args.strips.steps(strip);
    }
    shared.strip = strip;
    arrival.arrive();
    if (index >= count) return;
  }
}

template <class C, class Strips>
__device__ void load(const StripArguments<Strips>& args, SharedMemory<C>& shared, int loader) {
  const int box = lane_index() * kLoaders + loader;
  const bool is_wide = box < C::Wide::kBoxes;
  const bool is_idle = box >= C::Wide::kBoxes + C::Narrow::kBoxes;
  const Corner place =
      is_wide ? C::Wide::place_of(box) : C::Narrow::place_of(box - C::Wide::kBoxes);
  for (uint32_t taken = 0, item = 0;; ++taken) {
    shared.strip_ring.await(taken);
    const Strip strip = shared.strip;
    if (strip.batch < 0) return;
    const int steps = args.strips.steps(strip);
    for (int n = 0, step = strip.first_step; n < steps; ++n, ++item) {
      const Corner from =
          is_idle ? Corner{}
                  : args.strips.source(strip, is_wide, place.outer, step * kStep + place.depth);
      const auto& stage = shared.stages[item % SharedMemory<C>::kStages];
      Barrier& arrival = shared.ring.acquire(item);
      if (box == 0) arrival.arrive_and_expect(sizeof(stage));
      if (is_wide) {
        stage.wide.load(place, args.wide, from, arrival);
      } else if (!is_idle) {
        stage.narrow.load(place, args.narrow, from, arrival);
      }
      step = step + 1 == steps ? 0 : step + 1;
      if constexpr (Strips::kSparseResult) {
        if (args.strips.joins && blockIdx.x == 0 && box == 0)
          __stcg(&args.strips.header->current_step, step);
      }
      __syncwarp();
    }
    shared.strip_ring.release(taken);
  }
}

/// A warp's quarter of its group's way out.
template <class C>
__device__ auto own_staging(SharedMemory<C>& shared, int warp) {
  using Rows = SharedTile<typename C::T, 16, C::kNarrow>;
  return Rows(shared_address(shared.out) + warp * Rows::kBytes);
}

/// A warp writes its 16 rows of the slab that starts at `first` of the wide side.
template <class C>
__device__ void write_slab(const StripArguments<SparseResultStrips>& args, SharedMemory<C>& shared,
                           int warp, const Strip& strip, int first,
                           Accumulator<16, C::kNarrow>& sums) {
  const SparseResultStrips& strips = args.strips;
  const int own = first + warp % 4 * 16;
  if (own / C::kPiece >= strip.piece_count) return;
  const int piece = strip.first_piece + own / C::kPiece;
  clear_outside(sums, strips.wide_extent - strips.start(piece) - own % C::kPiece,
                strips.narrow_extent - strip.narrow);
  write_rows(sums, own_staging(shared, warp), args.out,
             {strips.narrow_within_block(strip), strips.within_block(piece) + own % C::kPiece,
              strips.stored_block(piece)});
}

template <class C>
__device__ void write_slab(const StripArguments<SparseFactorStrips>& args, SharedMemory<C>& shared,
                           int warp, const Strip& strip, int first,
                           Accumulator<16, C::kNarrow>& sums) {
  using T = typename C::T;
  const int own = warp % 4 * 16;
  if (!args.strips.turned_result) {
    return write_rows(sums, own_staging(shared, warp), args.out,
                      {strip.narrow, strip.wide + first + own, strip.batch});
  }
  // The whole group turns its slab, so that it leaves in rows of 128 bytes.
  const SharedTile<T, C::kNarrow, kGroupRows> turned(shared_address(&shared.out[warp / 4]));
  await_stores();
  meet_at(1 + warp / 4, kGroupThreads);
  store(turned.transposed(0, own), RegisterTile<T, 16, C::kNarrow>(sums));
  publish_shared();
  meet_at(1 + warp / 4, kGroupThreads);
  if (own == 0 && is_elected_lane())
    store_box(args.out, {strip.wide + first, strip.narrow, strip.batch}, turned.corner(0, 0));
}

template <class C, class Strips>
__device__ void consume(const StripArguments<Strips>& args, SharedMemory<C>& shared, int warp) {
  const auto first_of = [&](int slab) { return (warp / 4 * kSlabsPerGroup + slab) * kGroupRows; };
  for (uint32_t taken = 0, item = 0;; ++taken) {
    shared.strip_ring.await(taken);
    const Strip strip = shared.strip;
    if (strip.batch < 0) return await_stores();
    shared.strip_ring.release(taken);

    Accumulator<16, C::kNarrow> sums[kSlabsPerGroup];
    for (int left = args.strips.steps(strip); left > 0; --left, ++item) {
      const auto& stage = shared.stages[item % SharedMemory<C>::kStages];
      shared.ring.await(item);
#pragma unroll
      for (int slab = 0; slab < kSlabsPerGroup; ++slab) {
        start_adding<kStep>(sums[slab], stage.wide.rows_from(first_of(slab)),
                            stage.narrow.rows_from(0));
      }
      await_products(sums[0], sums[1]);
      shared.ring.release(item);
    }
#pragma unroll
    for (int slab = 0; slab < kSlabsPerGroup; ++slab)
      write_slab(args, shared, warp, strip, first_of(slab), sums[slab]);
  }
}

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    sparse_matmul_strips(const __grid_constant__ StripArguments<typename C::Strips> args) {
  C::template run<SharedMemory<C>>(
      [&](auto& shared, int warp) {
        if (warp < kLoaders) return load(args, shared, warp);
        if (is_elected_lane()) deal(args, shared);
      },
      [&](auto& shared, int warp) { consume(args, shared, warp); });
}

}  // namespace blksprs::cuda

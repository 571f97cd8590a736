// c = a bᵀ in groups, in f16 or bf16 with wgmma.
//
// Tiling: a block takes tiles of 128 × 256 in turn, and each of two consumer warpgroups 64 of their
// rows. The producer warpgroup fills a ring with 64 of the depth at a time: by TMA where it can,
// and row by row where rows are gathered or a group ends, so that no other group's row is read.
// The sums leave while the next tile is multiplied (exits.cuh).
#pragma once

#include "cuda/dense/grouped/exits.cuh"
#include "cuda/tile/block_products.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kRows = kGroupedTileRows;
constexpr int kCols = kWgmmaTileCols;
constexpr int kDepth = kWgmmaTileDepth;
constexpr int kStages = 4;

template <class Element, GroupedForm kOwnForm, Gating kOwnGating = Gating::none,
          class OwnActivation = void>
struct Config : Team<2, 1, 40> {
  using T = Element;
  using Activation = OwnActivation;
  static constexpr GroupedForm kForm = kOwnForm;
  static constexpr Gating kGating = kOwnGating;
  /// Of the result. Each takes two columns of the product to gate.
  static constexpr int kResultCols = kGating == Gating::forward ? kCols / 2 : kCols;
  static constexpr bool kTurnsA = kForm == GroupedForm::by_depth;
  static constexpr bool kTurnsB = kForm != GroupedForm::by_rows_turned;
  using A = SharedTile<T, kTurnsA ? kDepth : kRows, kTurnsA ? kRows : kDepth>;
  using B = SharedTile<T, kTurnsB ? kDepth : kCols, kTurnsB ? kCols : kDepth>;
};

template <class C>
struct SharedMemory {
  __device__ void initialise() { ring.initialise(C::kWarps, 1 + kGroupThreads); }

  Storage<typename C::A> a[kStages];
  Storage<typename C::B> b[kStages];
  typename ExitFor<C>::Room room;
  Ring<kStages> ring;
};

/// An empty group takes one step, of zeros.
template <class C>
__device__ int steps_of(const GroupedProduct<typename C::T>& product, const GroupedTile& at) {
  return max(static_cast<int>(ceil_div(product.depth(C::kForm, at), kDepth)), 1);
}

template <class C>
class Producer {
  using T = typename C::T;

 public:
  __device__ Producer(const WgmmaGroupedProduct<T>& args, SharedMemory<C>& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), is_leader_(warp == 0 && is_elected_lane()) {}

  __device__ void run() {
    const GroupedProduct<T>& product = args_.product;
    for (uint32_t index = blockIdx.x; index < product.tile_count(C::kForm); index += gridDim.x) {
      const GroupedTile at = product.tile(C::kForm, index, C::kResultCols);
      C::kForm == GroupedForm::by_depth ? fetch_by_depth(at) : fetch_by_rows(at);
    }
    await_own_copies();
  }

 private:
  __device__ auto a() const { return shared_.a[item_ % kStages].tile(); }
  __device__ auto b() const { return shared_.b[item_ % kStages].tile(); }

  __device__ void load_weights(const GroupedTile& at, int depth, Barrier& arrival) const {
    constexpr int kHalf = kCols / 2;
    const int apart = C::kGating == Gating::forward ? args_.product.c.matrix.cols : kHalf;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int col = at.left + half * apart;
      if constexpr (C::kTurnsB) {
        load_tile(SharedTile<T, kDepth, kHalf>(b().corner(0, half * kHalf)), args_.b,
                  {col, depth, at.group}, arrival);
      } else {
        load_box(b().corner(half * kHalf, 0), args_.b, {depth, col, at.group}, arrival);
      }
    }
  }

  __device__ void fetch_by_rows(const GroupedTile& at) {
    const bool gathers = args_.product.a.index != nullptr;
    const GlobalMatrix<T> own =
        args_.product.a.part(at.top, at.end, 0).from(32 * warp_ + lane_index(), 0);
    for (int depth = 0; depth < args_.product.a.matrix.cols; depth += kDepth, ++item_) {
      Barrier& arrival = shared_.ring.acquire(item_);
      if (is_leader_) {
        arrival.arrive_and_expect(C::B::kBytes + (gathers ? 0 : C::A::kBytes));
        if (!gathers) load_tile(a(), args_.a, {depth, at.top, 0}, arrival);
        load_weights(at, depth, arrival);
      }
      __syncwarp();
      if (gathers)
        gather_rows<32, kDepth>(a(), 32 * warp_, own.data + depth, own.rows > 0, own.cols - depth);
      arrival.arrive_after_copies();
    }
  }

  __device__ void fetch_by_depth(const GroupedTile& at) {
    const GroupedProduct<T>& product = args_.product;
    // Only one side has an index. Reading it takes longer than a step, so a warp reads the places
    // of its rows for two steps at once, and two steps ahead.
    const int32_t* index = product.a.index != nullptr ? product.a.index : product.b.index;
    const auto places_from = [&](int first) {
      const int row = first + lane_index() / 16 * kDepth + 16 * warp_ + lane_index() % 16;
      return index != nullptr && row < at.end ? index[row] : 0;
    };
    int places = 0;
    int next_places = places_from(at.first);
    for (int step = 0; step < steps_of<C>(product, at); ++step, ++item_) {
      const int first = at.first + step * kDepth;
      if (step % 2 == 0) {
        places = next_places;
        next_places = places_from(first + 2 * kDepth);
      } else {
        places = __shfl_down_sync(kAllLanes, places, 16);
      }
      const bool gathers_a = product.a.index != nullptr || first + kDepth > at.end;
      const bool gathers_b = product.b.index != nullptr || first + kDepth > at.end;
      Barrier& arrival = shared_.ring.acquire(item_);
      if (is_leader_) {
        arrival.arrive_and_expect((gathers_a ? 0 : C::A::kBytes) + (gathers_b ? 0 : C::B::kBytes));
        if (!gathers_a) load_tile(a(), args_.a, {at.top, first, 0}, arrival);
        if (!gathers_b) load_tile(b(), args_.b, {at.left, first, 0}, arrival);
      }
      __syncwarp();
      const int row = first + 16 * warp_ + lane_index() % 16;
      const auto start_in = [&](const IndexedRows<T>& side, int col) {
        return side.matrix.at(side.index != nullptr ? places : row, col);
      };
      if (gathers_a)
        gather_rows<16, kRows>(a(), 16 * warp_, start_in(product.a, at.top), row < at.end,
                               product.a.matrix.cols - at.top);
      if (gathers_b)
        gather_rows<16, kCols>(b(), 16 * warp_, start_in(product.b, at.left), row < at.end,
                               product.b.matrix.cols - at.left);
      arrival.arrive_after_copies();
    }
  }

  const WgmmaGroupedProduct<T>& args_;
  SharedMemory<C>& shared_;
  int warp_;
  bool is_leader_;
  uint32_t item_ = 0;
};

template <bool kTurned, class Tile>
__device__ auto side_from(const Tile& tile, int outer) {
  if constexpr (kTurned) {
    return tile.transposed(0, outer);
  } else {
    return tile.view(outer);
  }
}

template <class C>
__device__ void consume(const WgmmaGroupedProduct<typename C::T>& args, SharedMemory<C>& shared,
                        int warp) {
  constexpr int kTurns = ExitFor<C>::kTurns;
  const GroupedProduct<typename C::T>& product = args.product;
  const uint32_t count = product.tile_count(C::kForm);
  if (blockIdx.x >= count) return;
  ExitFor<C> exit(args, shared.room);
  int turn = kTurns;
  uint32_t item = 0;
  GroupedTile at = product.tile(C::kForm, blockIdx.x, C::kResultCols);
  for (uint32_t next = blockIdx.x + gridDim.x; next - gridDim.x < count; next += gridDim.x) {
    const int steps = steps_of<C>(product, at);
    // So that one warpgroup multiplies while the other takes a turn.
    const int lag = warp / 4 * steps / 2;
    Accumulator<16, kCols> sums;
    pin(sums);
    for (int step = 0; step < steps; ++step, ++item) {
      shared.ring.await(item);
      publish_shared();  // the gathered rows, to wgmma
      start_adding_widely<kDepth>(
          sums, side_from<C::kTurnsA>(shared.a[item % kStages].tile(), warp / 4 * kGroupRows),
          side_from<C::kTurnsB>(shared.b[item % kStages].tile(), 0));
      await_products<1>();
      if (step > 0) shared.ring.release(item - 1);
#pragma unroll 1
      while (turn * steps + lag < (step + 1) * kTurns) exit.take(turn++);
    }
    exit.aim(at, warp);
    if (next < count) at = product.tile(C::kForm, next, C::kResultCols);
    await_products(sums);
    shared.ring.release(item - 1);
    exit.held.fill(sums);
    turn = 0;
  }
#pragma unroll 1
  while (turn < kTurns) exit.take(turn++);
}

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    grouped_matmul_wgmma(const __grid_constant__ WgmmaGroupedProduct<typename C::T> args) {
  await_last_kernel();
  C::template run<SharedMemory<C>>(
      [&](auto& shared, int warp) { Producer<C>(args, shared, warp).run(); },
      [&](auto& shared, int warp) { consume(args, shared, warp); });
}

}  // namespace blksprs::cuda

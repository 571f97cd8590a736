// c = a bᵀ in groups, in f16 or bf16 with wgmma.
//
// Tiling: a block takes tiles of 128 × 256 in turn, and each of two consumer warpgroups 64 of their
// rows. The producer warpgroup fills a ring with 64 of the depth at a time: by TMA where it can,
// and row by row where rows are gathered or a group ends, so that no other group's row is read.
#pragma once

#include "cuda/dense/grouped/arguments.cuh"
#include "cuda/tile/block_products.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kRows = kGroupedTileRows;
constexpr int kCols = kWgmmaTileCols;
constexpr int kDepth = kWgmmaTileDepth;
constexpr int kStages = 4;

template <class Element, GroupedForm kOwnForm>
struct Config : Team<2, 1, 72> {
  using T = Element;
  static constexpr GroupedForm kForm = kOwnForm;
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
  Ring<kStages> ring;
};

/// Calls `visit(tile, its steps)` for the block's tiles.
template <class C, class Visit>
__device__ void for_each_tile(const GroupedProduct<typename C::T>& product, Visit visit) {
  const int64_t count = product.tile_count(C::kForm);
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    const GroupedTile at = product.tile(C::kForm, index, kCols);
    visit(at, static_cast<int>(ceil_div(product.depth(C::kForm, at), kDepth)));
  }
}

template <class C>
class Producer {
  using T = typename C::T;

 public:
  __device__ Producer(const WgmmaGroupedProduct<T>& args, SharedMemory<C>& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), is_leader_(warp == 0 && is_elected_lane()) {}

  __device__ void run() {
    for_each_tile<C>(args_.product, [&](const GroupedTile& at, int steps) {
      C::kForm == GroupedForm::by_depth ? fetch_by_depth(at) : fetch_by_rows(at, steps);
    });
    await_own_copies();
  }

 private:
  __device__ auto a() const { return shared_.a[item_ % kStages].tile(); }
  __device__ auto b() const { return shared_.b[item_ % kStages].tile(); }

  __device__ void fetch_by_rows(const GroupedTile& at, int steps) {
    const bool gathers = args_.product.a.index != nullptr;
    const GlobalMatrix<T> own =
        args_.product.a.part(at.top, at.end, 0).from(32 * warp_ + lane_index(), 0);
    for (int depth = 0; depth < steps * kDepth; depth += kDepth, ++item_) {
      Barrier& arrival = shared_.ring.acquire(item_);
      if (is_leader_) {
        arrival.arrive_and_expect(C::B::kBytes + (gathers ? 0 : C::A::kBytes));
        if (!gathers) load_tile(a(), args_.a, {depth, at.top, 0}, arrival);
        load_tile(b(), args_.b,
                  C::kTurnsB ? Coordinates{at.left, depth, at.group}
                             : Coordinates{depth, at.left, at.group},
                  arrival);
      }
      __syncwarp();
      if (gathers)
        gather_rows<32, kDepth>(a(), 32 * warp_, own.data + depth, own.rows > 0, own.cols - depth);
      arrival.arrive_after_copies();
    }
  }

  __device__ void fetch_by_depth(const GroupedTile& at) {
    const GroupedProduct<T>& product = args_.product;
    const auto own_row = [&](const IndexedRows<T>& side, int first, int col) {
      return side.part(first, at.end, col).from(16 * warp_ + lane_index() % 16, 0);
    };
    GlobalMatrix<T> next_of_a = own_row(product.a, at.first, at.top);
    GlobalMatrix<T> next_of_b = own_row(product.b, at.first, at.left);
    for (int first = at.first; first < at.end; first += kDepth, ++item_) {
      const bool gathers_a = product.a.index != nullptr || first + kDepth > at.end;
      const bool gathers_b = product.b.index != nullptr || first + kDepth > at.end;
      const GlobalMatrix<T> of_a = next_of_a;
      const GlobalMatrix<T> of_b = next_of_b;
      // Reading an index takes about as long as a step, so it starts a step ahead.
      next_of_a = own_row(product.a, first + kDepth, at.top);
      next_of_b = own_row(product.b, first + kDepth, at.left);
      Barrier& arrival = shared_.ring.acquire(item_);
      if (is_leader_) {
        arrival.arrive_and_expect((gathers_a ? 0 : C::A::kBytes) + (gathers_b ? 0 : C::B::kBytes));
        if (!gathers_a) load_tile(a(), args_.a, {at.top, first, 0}, arrival);
        if (!gathers_b) load_tile(b(), args_.b, {at.left, first, 0}, arrival);
      }
      __syncwarp();
      if (gathers_a) gather_rows<16, kRows>(a(), 16 * warp_, of_a.data, of_a.rows > 0, of_a.cols);
      if (gathers_b) gather_rows<16, kCols>(b(), 16 * warp_, of_b.data, of_b.rows > 0, of_b.cols);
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

/// The two rows of a warp's 16 that this lane writes.
template <class T>
struct LaneRows {
  __device__ explicit LaneRows(const IndexedRows<T>& rows)
      : upper(rows.from(lane_index() / 4, 0)), lower(rows.from(lane_index() / 4 + 8, 0)) {}

  __device__ GlobalMatrix<T> from(int row, int col) const {
    return row < 8 ? upper.from(0, col) : lower.from(0, col);
  }

  GlobalMatrix<T> upper;
  GlobalMatrix<T> lower;
};

template <class C>
__device__ void consume(const GroupedProduct<typename C::T>& product, SharedMemory<C>& shared,
                        int warp) {
  uint32_t item = 0;
  for_each_tile<C>(product, [&](const GroupedTile& at, int steps) {
    // Their index arrives while the products run.
    const LaneRows target(product.target(C::kForm, at, 16 * warp));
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
    }
    await_products(sums);
    if (steps > 0) shared.ring.release(item - 1);
    write_fragments<Reuse::none>(target, sums);
  });
}

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    grouped_matmul_wgmma(const __grid_constant__ WgmmaGroupedProduct<typename C::T> args) {
  await_last_kernel();
  C::template run<SharedMemory<C>>(
      [&](auto& shared, int warp) { Producer<C>(args, shared, warp).run(); },
      [&](auto& shared, int warp) { consume(args.product, shared, warp); });
}

}  // namespace blksprs::cuda

// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ in f16 or bf16, over the block pairs that both factors
// have.
//
// Tiling: a block of threads takes one block of the result, or a 128×128 tile of a larger one, and
// each of its one or four warps a square of that. The depth goes by in steps of up to 64, through a
// ring of stages in shared memory. A transposed factor is copied as it lies, and turned by
// ldmatrix.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/sparse/matmul/depth_walk.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class Element, int kTileSide, bool kTurnsA, bool kTurnsB>
struct Config {
  using T = Element;
  static constexpr bool kTurnedA = kTurnsA;
  static constexpr bool kTurnedB = kTurnsB;
  static constexpr int kSide = kTileSide;
  static constexpr int kDepth = std::min(kSide, 64);
  static constexpr int kWarpsAcross = kSide >= 64 ? 2 : 1;
  static constexpr int kWarpSide = kSide / kWarpsAcross;
  static constexpr int kThreads = kWarpsAcross * kWarpsAcross * kWarpSize;
  static constexpr int kStages = kSide >= 64 ? 3 : 4;
  static constexpr int kFactorBytes = kSide * kDepth * 2;
  static constexpr int kSharedBytes = kStages * 2 * kFactorBytes;
  /// As many as a multiprocessor holds. Left alone, the compiler would spill to aim for more.
  static constexpr int kBlocks =
      std::min(kLimits.blocks_that_fit(kSharedBytes), kLimits.threads / kThreads);
};
template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, C::kSharedBytes};

/// One step of a factor in shared memory. If `kTurned`, its rows are adjacent and not its depth.
template <class T, class C, bool kTurned>
struct FactorTile {
  __device__ void load_async(const ProductMatrices& factor, const Part& part) const {
    T* data = static_cast<T*>(factor.memory) + part.offset;
    tile.template load_async<C::kThreads>(
        kTurned ? GlobalMatrix<T>{data, factor.col_stride, part.cols, part.rows}
                : GlobalMatrix<T>{data, factor.row_stride, part.rows, part.cols});
  }

  __device__ auto rows_from(int row) const {
    if constexpr (kTurned) {
      return tile.transposed(0, row);
    } else {
      return tile.view(row);
    }
  }

  SharedTile<T, kTurned ? C::kDepth : C::kSide, kTurned ? C::kSide : C::kDepth> tile;
};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    sparse_matmul_squares(const __grid_constant__ ProductView product) {
  using T = typename C::T;
  constexpr int kWarpSide = C::kWarpSide;
  using A = FactorTile<T, C, C::kTurnedA>;
  using B = FactorTile<T, C, C::kTurnedB>;
  const auto a = [](int stage) {
    return A{decltype(A::tile)(shared_memory() + 2 * stage * C::kFactorBytes)};
  };
  const auto b = [](int stage) {
    return B{decltype(B::tile)(shared_memory() + (2 * stage + 1) * C::kFactorBytes)};
  };
  const ResultTile result = product.tile(blockIdx.x, C::kSide);
  const int row = warp_index() / C::kWarpsAcross * kWarpSide;
  const int col = warp_index() % C::kWarpsAcross * kWarpSide;

  DepthWalk walk(product, result);
  uint32_t fetched = 0;
  const auto fetch = [&] {
    Part of_a, of_b;
    if (walk.next(C::kDepth, of_a, of_b)) {
      a(fetched % C::kStages).load_async(product.a, of_a);
      b(fetched % C::kStages).load_async(product.b, of_b);
      ++fetched;
    }
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < C::kStages - 1; ++stage) fetch();

  Accumulator<kWarpSide, kWarpSide> sums;
  for (uint32_t step = 0; step < fetched; ++step) {
    await_commits<C::kStages - 2>();  // this stage has arrived, and the last one is free
    fetch();
    multiply<C::kDepth>(sums, a(step % C::kStages).rows_from(row),
                        b(step % C::kStages).rows_from(col));
  }

  clear_outside(sums, product.rows - result.top - row, product.cols - result.left - col);
  await_copies();  // the stages are free for the way out
  using WayOut = SharedTile<T, kWarpSide, kWarpSide>;
  const GlobalMatrix<T> out{static_cast<T*>(product.c.memory) + result.part.offset,
                            product.c.row_stride, result.part.rows, result.part.cols};
  WayOut(shared_memory() + warp_index() * WayOut::kBytes)
      .write_through(0, sums, out.from(row, col));
}

}  // namespace blksprs::cuda

// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ in f16 or bf16, over the block pairs that both factors
// have.
//
// Tiling: a block of threads takes one block of the result, or a 128×128 tile of a larger one, and
// each of its one or four warps a square of that. The depth goes by in steps of up to 64, through a
// ring of stages in shared memory. A transposed factor is copied as it lies, and turned by
// ldmatrix.
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/shared_tile.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda::ampere {
namespace {

using namespace tile;

template <int kTileSide>
struct Tiling {
  static constexpr int kSide = kTileSide;
  static constexpr int kDepth = std::min(kSide, 64);
  static constexpr int kWarpsAcross = kSide >= 64 ? 2 : 1;
  static constexpr int kWarpSide = kSide / kWarpsAcross;
  static constexpr int kThreads = kWarpsAcross * kWarpsAcross * kWarpSize;
  static constexpr int kStages = kSide >= 64 ? 3 : 4;
  static constexpr int kFactorBytes = kSide * kDepth * 2;
  static constexpr int kSharedBytes = kStages * 2 * kFactorBytes;
  /// As many as a multiprocessor holds. Left alone, the compiler would spill to aim for more.
  static constexpr int kBlocks = std::min(blocks_that_fit(kSharedBytes), 32);
};

/// One step of a factor in shared memory. If `kTurned`, its rows are adjacent and not its depth.
template <class T, class Tiles, bool kTurned>
struct FactorTile {
  __device__ void load_async(const ProductMatrices& factor, const Part& part) const {
    T* data = static_cast<T*>(factor.memory) + part.offset;
    tile.template load_async<Tiles::kThreads>(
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

  SharedTile<T, kTurned ? Tiles::kDepth : Tiles::kSide, kTurned ? Tiles::kSide : Tiles::kDepth>
      tile;
};

template <class T, class Tiles, bool kTurnedA, bool kTurnedB>
__global__ void __launch_bounds__(Tiles::kThreads, Tiles::kBlocks)
    multiply_tile(const __grid_constant__ ProductView product) {
  constexpr int kWarpSide = Tiles::kWarpSide;
  using A = FactorTile<T, Tiles, kTurnedA>;
  using B = FactorTile<T, Tiles, kTurnedB>;
  const auto a = [](int stage) {
    return A{decltype(A::tile)(shared_memory() + 2 * stage * Tiles::kFactorBytes)};
  };
  const auto b = [](int stage) {
    return B{decltype(B::tile)(shared_memory() + (2 * stage + 1) * Tiles::kFactorBytes)};
  };
  const ResultTile result = product.tile(blockIdx.x, Tiles::kSide);
  const int row = warp_index() / Tiles::kWarpsAcross * kWarpSide;
  const int col = warp_index() % Tiles::kWarpsAcross * kWarpSide;

  DepthWalk walk(product, result);
  uint32_t fetched = 0;
  const auto fetch = [&] {
    Part of_a, of_b;
    if (walk.next(Tiles::kDepth, of_a, of_b)) {
      a(fetched % Tiles::kStages).load_async(product.a, of_a);
      b(fetched % Tiles::kStages).load_async(product.b, of_b);
      ++fetched;
    }
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < Tiles::kStages - 1; ++stage) fetch();

  Accumulator<kWarpSide, kWarpSide> sums;
  for (uint32_t step = 0; step < fetched; ++step) {
    await_commits<Tiles::kStages - 2>();  // this stage has arrived, and the last one is free
    fetch();
    multiply<Tiles::kDepth>(sums, a(step % Tiles::kStages).rows_from(row),
                            b(step % Tiles::kStages).rows_from(col));
  }

  clear_outside(sums, product.rows - result.top - row, product.cols - result.left - col);
  await_copies();  // the stages are free for the way out
  using WayOut = SharedTile<T, kWarpSide, kWarpSide>;
  const GlobalMatrix<T> out{static_cast<T*>(product.c.memory) + result.part.offset,
                            product.c.row_stride, result.part.rows, result.part.cols};
  WayOut(shared_memory() + warp_index() * WayOut::kBytes)
      .write_through(0, sums, out.from(row, col));
}

template <class T, int kSide>
void run(const Context& context, const ProductView& product) {
  using Tiles = Tiling<kSide>;
  constexpr void (*kKernels[2][2])(ProductView) = {
      {multiply_tile<T, Tiles, false, false>, multiply_tile<T, Tiles, false, true>},
      {multiply_tile<T, Tiles, true, false>, multiply_tile<T, Tiles, true, true>}};
  launch(context, kKernels[product.a.col_stride != 1][product.b.col_stride != 1],
         {product.tile_count(kSide), Tiles::kThreads, Tiles::kSharedBytes}, product);
}

}  // namespace

void multiply_squares(const Context& context, const SparseProduct& given, const Tensor& out) {
  const ProductView product(context, given, out);
  with_half_type(out.dtype(), [&]<class T>(T) {
    switch (1 << product.log_size) {
      case 16: return run<T, 16>(context, product);
      case 32: return run<T, 32>(context, product);
      case 64: return run<T, 64>(context, product);
      default: return run<T, 128>(context, product);
    }
  });
}

}  // namespace blksprs::cuda::ampere

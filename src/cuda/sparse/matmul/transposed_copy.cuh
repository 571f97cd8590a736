// out[n, j, i] = in[n, i, j], for elements of two bytes.
//
// Tiling: a block takes 64×64, and each of its four warps turns 16 of the columns with ldmatrix.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

using namespace tile;

template <int kTileSide>
struct Config {
  static constexpr int kSide = kTileSide;
  static constexpr int kThreads = kSide / 16 * kWarpSize;
  using Square = SharedTile<f16, kSide, kSide>;
};
template <class C>
constexpr Footprint kFootprint{C::kThreads, 1, 2 * C::Square::kBytes};

template <class C>
__global__ void transpose_squares(MatrixStack<f16> in, MatrixStack<f16> out, uint32_t down,
                                  uint32_t across) {
  constexpr int kSide = C::kSide;
  using Square = typename C::Square;
  const uint32_t matrix = blockIdx.x / across / down;
  const int row = blockIdx.x / across % down * kSide;
  const int col = blockIdx.x % across * kSide;
  const Square staged(shared_memory());
  staged.template load_async<C::kThreads>(in[matrix].from(row, col));
  await_copies();
  const RegisterTile<f16, 16, kSide> turned(staged.transposed(0, 16 * warp_index()));
  Square(shared_memory() + Square::kBytes)
      .write_through(16 * warp_index(), turned, out[matrix].from(col, row));
}

}  // namespace blksprs::cuda

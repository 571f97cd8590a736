// out[n, j, i] = in[n, i, j], for elements of two bytes.
//
// Tiling: a block takes 64×64, and each of its four warps turns 16 of the columns with ldmatrix.
#include "cuda/runtime/launch.cuh"
#include "cuda/sparse/matmul/transposed_copy.hpp"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {
namespace {

using namespace tile;

constexpr int kSide = 64;
constexpr int kThreads = kSide / 16 * kWarpSize;
using Square = SharedTile<half, kSide, kSide>;

__global__ void transpose_squares(MatrixStack<half> in, MatrixStack<half> out, uint32_t down,
                                  uint32_t across) {
  const uint32_t matrix = blockIdx.x / across / down;
  const int row = blockIdx.x / across % down * kSide;
  const int col = blockIdx.x % across * kSide;
  const Square staged(shared_memory());
  staged.load_async<kThreads>(in[matrix].from(row, col));
  await_copies();
  const RegisterTile<half, 16, kSide> turned(staged.transposed(0, 16 * warp_index()));
  Square(shared_memory() + Square::kBytes)
      .write_through(16 * warp_index(), turned, out[matrix].from(col, row));
}

}  // namespace

Tensor transposed_copy(const Context& context, const Tensor& x) {
  Tensor out = context.allocate({x.size(0), x.size(2), round_up(x.size(1), 8)}, x.dtype());
  const int64_t down = ceil_div(x.size(1), kSide);
  const int64_t across = ceil_div(x.size(2), kSide);
  launch(context, transpose_squares, {x.size(0) * down * across, kThreads, 2 * Square::kBytes},
         {context, x}, {context, out}, down, across);
  return out;
}

}  // namespace blksprs::cuda

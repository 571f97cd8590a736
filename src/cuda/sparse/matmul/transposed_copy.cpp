#include "cuda/sparse/matmul/transposed_copy.hpp"

#include "cuda/runtime/launch.hpp"
#include "cuda/tile/matrix_stack.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kSide = 64;
constexpr Kernel<MatrixStack<>, MatrixStack<>, uint32_t, uint32_t> kTranspose(
    "cuda/sparse/matmul/transposed_copy.cuh", "transpose_squares",
    [](int) { return every({{kSide}}); }, kTiled);
const Listed kListed{&kTranspose};

}  // namespace

Tensor transposed_copy(const Context& context, const Tensor& x) {
  Tensor out = context.allocate({x.size(0), x.size(2), round_up(x.size(1), 8)}, x.dtype());
  const int64_t down = ceil_div(x.size(1), kSide);
  const int64_t across = ceil_div(x.size(2), kSide);
  launch(context, kTranspose(kSide), {x.size(0) * down * across}, {context, x}, {context, out},
         down, across);
  return out;
}

}  // namespace blksprs::cuda

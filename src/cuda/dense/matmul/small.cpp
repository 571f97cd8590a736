#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<int, int, int, int, Stack, Stack, Stack, Stack, Floats> kMultiply(
    "cuda/dense/matmul/small.cuh", "matmul_small", [](int) { return every({wide_floats()}); });
const Listed kListed{&kMultiply};

}  // namespace

Stack::Stack(const Context& context, const Tensor& x) : values(context, x) {
  if (x.defined()) std::copy_backward(x.strides().begin(), x.strides().end(), std::end(strides));
}

bool is_small_product(const Tensor& a, const Tensor& out) {
  return a.shape().back() <= 16 && out.numel() <= 1 << 14;
}

void multiply_small(const Context& context, const Tensor& a, const Tensor& b,
                    const Epilogue& epilogue, const Tensor& out) {
  launch(context, kMultiply(compute_type(a.dtype())), early(thread_per_item(out.numel())),
         out.numel(), out.size(-2), out.size(-1), a.size(-1), {context, a}, {context, b},
         {context, epilogue.bias}, {context, epilogue.addend}, {context, out});
}

}  // namespace blksprs::cuda

// c[n] = a[n] b[n] + bias + addend, where calling cuBLAS would take longer than the work.
//
// Tiling: a thread for each element of c.
#include "core/tensor/copy.hpp"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

/// A tensor of up to three axes, which broadcasts to a stack of matrices.
struct Stack {
  Stack(const Context& context, const Tensor& x) : values(context, x) {
    if (x.defined()) std::copy_backward(x.strides().begin(), x.strides().end(), std::end(strides));
  }

  template <class T>
  __device__ T get(int matrix, int row, int col) const {
    return values.get<T>(matrix * strides[0] + row * strides[1] + col * strides[2]);
  }

  Floats values;
  int64_t strides[3]{};
};

template <class T>
__global__ void multiply_elements(int count, int rows, int cols, int depth, Stack a, Stack b,
                                  Stack bias, Stack addend, Floats c) {
  await_last_kernel();
  const auto index = static_cast<int>(item_index());
  if (index >= count) return;
  const int matrix = index / cols / rows;
  const int row = index / cols % rows;
  const int col = index % cols;
  T total = 0;
  for (int k = 0; k < depth; ++k) total += a.get<T>(matrix, row, k) * b.get<T>(matrix, k, col);
  if (bias.values) total += bias.get<T>(0, 0, col);
  if (addend.values) total += addend.get<T>(0, row, col);
  c.set(index, total);
}

}  // namespace

bool is_small_product(const Tensor& a, const Tensor& out) {
  return a.shape().back() <= 16 && out.numel() <= 1 << 14;
}

void multiply_small(const Context& context, const Tensor& a, const Tensor& b,
                    const Epilogue& epilogue, const Tensor& out) {
  with_float_type(a.dtype(), [&]<class T>(T) {
    launch_early(context, multiply_elements<T>, thread_per_item(out.numel()), out.numel(),
                 out.size(-2), out.size(-1), a.size(-1), {context, a}, {context, b},
                 {context, epilogue.bias}, {context, epilogue.addend}, {context, out});
  });
}

}  // namespace blksprs::cuda

// Picks the way to compute a dense product.
#include "core/kernels/dense/matmul.hpp"

#include <climits>

#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/runtime/tuning.hpp"

namespace blksprs::cuda {
namespace {

/// A grid's z extent, along which cuBLAS lays a batch.
constexpr int64_t kMostMatrices = 65535;

void multiply_large(const Context& context, const Tensor& a, const Tensor& b,
                    const Epilogue& epilogue, const Tensor& out) {
  if (std::max({a.size(-2), a.size(-1), b.size(-1)}) > INT_MAX)
    fail("matmul", "expected extents below 2^31, got {} and {}", a.shape(), b.shape());
  if (a.dim() == 3 && a.size(0) > kMostMatrices) {
    for (int64_t first = 0; first < a.size(0); first += kMostMatrices) {
      const auto part = [&](const Tensor& x) {
        return slice_view(x, 0, first, std::min(kMostMatrices, a.size(0) - first));
      };
      multiply_large(context, part(a), part(b), epilogue, part(out));
    }
    return;
  }
  expect_tma_stores(out);
  if (multiply_by_cublas(context, a, b, epilogue, out)) return;
  if (!multiply_by_cublas(context, a, b, {}, out))
    fail("matmul", "cuBLAS has no kernel for {} and {} in {}", a.shape(), b.shape(), a.dtype());
  for (const Tensor& term : {epilogue.bias, epilogue.addend}) {
    if (term.defined()) apply(ElementOp::add, out.dtype(), out, {out, term});
  }
}

class Matmul : public MatmulKernels {
  Tensor multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue) const override {
    const Context context(a.device());
    Tensor out = context.allocate(product_shape(a, b), epilogue.result_type.value_or(a.dtype()));
    if (is_small_product(a, out)) {
      multiply_small(context, a, b, epilogue, out);
    } else {
      multiply_large(context, a, b, epilogue, out);
    }
    return out;
  }

  Activations gelu_of_product(const Tensor& x, const Tensor& weight, const Tensor& bias,
                              bool for_backward) const override {
    const Context context(x.device());
    if (uses_hopper(context) && hopper::can_fuse_gelu(x, weight.size(0)))
      return hopper::gelu_of_product(context, x, weight, bias, for_backward);
    return MatmulKernels::gelu_of_product(x, weight, bias, for_backward);
  }

  Tensor product_times_gelu_slope(const Tensor& dy, const Tensor& weight,
                                  const Tensor& before) const override {
    const Context context(dy.device());
    if (uses_hopper(context) && hopper::can_fuse_gelu(dy, weight.size(1)))
      return hopper::product_times_gelu_slope(context, dy, weight, before);
    return MatmulKernels::product_times_gelu_slope(dy, weight, before);
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const Matmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda

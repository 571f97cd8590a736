// Picks the way to compute a dense product.
#include "core/kernels/dense/matmul.hpp"

#include <climits>

#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

/// A grid's z extent, along which cuBLAS lays a batch.
constexpr int64_t kMostMatrices = 65535;

/// The tensor cores' quick kernels need rows that are multiples of this many half elements.
constexpr int64_t kGrain = 8;

bool lies_in_grains(const Tensor& x) {
  const auto fits = [&](int axis) {
    return x.strides()[axis] == 1 ? x.size(axis) % kGrain == 0 : x.strides()[axis] % kGrain == 0;
  };
  return address_of(x.data<void>()) % Word::kMostBytes == 0 && fits(x.dim() - 1) &&
         fits(x.dim() - 2) && (x.dim() == 2 || x.size(0) == 1 || x.strides()[0] % kGrain == 0);
}

/// Whether copies with a border of zeros cost less than the slower kernels would.
bool is_worth_padding(const Tensor& a, const Tensor& b, const Tensor& out) {
  const int64_t shortest = std::min({a.size(-2), a.size(-1), b.size(-1)});
  return is_half(a.dtype()) && shortest >= 256 && out.numel() * a.size(-1) >= int64_t{1} << 30 &&
         !(lies_in_grains(a) && lies_in_grains(b) && lies_in_grains(out));
}

/// x with whole grains along its last two axes, which lie in memory in the same order.
Tensor padded(const Tensor& x) {
  const int last = x.dim() - 1;
  if (x.size(last) % kGrain == 0 && x.size(last - 1) % kGrain == 0 && lies_in_grains(x)) return x;
  if (x.strides()[last] > x.strides()[last - 1] && x.strides()[last - 1] == 1)
    return transposed_view(padded(transposed_view(x, last - 1, last)), last - 1, last);
  Shape shape = x.shape();
  for (const int axis : {last - 1, last}) shape[axis] = round_up(shape[axis], kGrain);
  Tensor wider = allocate(shape, x.dtype(), x.device());
  Tensor inside = wider;
  for (const int axis : {last - 1, last}) {
    fill(slice_view(inside, axis, x.size(axis), shape[axis] - x.size(axis)), 0);
    inside = slice_view(inside, axis, 0, x.size(axis));
  }
  copy_into(inside, x);
  return wider;
}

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
  if (!epilogue.may_overwrite || !epilogue.addend.defined()) expect_tma_stores(out);
  if (multiply_by_cublas(context, a, b, epilogue, out)) return;
  if (!epilogue.bias.defined() || !multiply_by_cublas(context, a, b, {}, out))
    fail("matmul", "cuBLAS has no kernel for {} and {} in {}", a.shape(), b.shape(), a.dtype());
  for (const Tensor& term : {epilogue.bias, epilogue.addend}) {
    if (term.defined()) apply(ElementOp::add, out.dtype(), out, {out, term});
  }
}

class Matmul : public MatmulKernels {
  Tensor multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue) const override {
    const Context context(a.device());
    const bool overwrites =
        epilogue.may_overwrite && epilogue.addend.defined() && !epilogue.bias.defined();
    Tensor out = overwrites ? epilogue.addend
                            : context.allocate(product_shape(a, b),
                                               epilogue.result_type.value_or(a.dtype()));
    if (is_small_product(a, out)) {
      multiply_small(context, a, b, epilogue, out);
    } else if (is_one_row(a, b)) {
      multiply_one_row(context, a, b, epilogue, out);
    } else if (is_worth_padding(a, b, out)) {
      Epilogue wider = epilogue;
      if (wider.addend.defined()) wider.addend = padded(wider.addend);
      if (wider.bias.defined()) {
        wider.bias = filled({round_up(b.size(-1), kGrain)}, 0, out.dtype(), out.device());
        copy_into(slice_view(wider.bias, 0, 0, b.size(-1)), epilogue.bias);
      }
      const Tensor product = multiply(padded(a), padded(b), wider);
      if (product.shape() == out.shape()) return product;
      copy_into(out, strided_view(product, out.shape(), product.strides()));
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

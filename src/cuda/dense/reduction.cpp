// y[o, i] = reduce over n of x[o, n, i], as a fused function of rows that run along n.
#include "core/kernels/dense/reduction.hpp"

#include "core/kernels/dense/fusion.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

template <ValueKind kKind, Expr (*kReduce)(const Expr&, int, bool)>
const BuiltInFusion& fused() {
  static const BuiltInFusion fusion(
      {kKind}, [](const auto& x) { return std::vector{kReduce(x[0], -1, true)}; });
  return fusion;
}

template <ValueKind kKind>
const BuiltInFusion& fused(ReduceOp op) {
  return op == ReduceOp::sum   ? fused<kKind, sum>()
         : op == ReduceOp::max ? fused<kKind, amax>()
                               : fused<kKind, amin>();
}

Tensor run(const BuiltInFusion& fusion, const Tensor& x, DType result) {
  Tensor y = allocate({x.size(0), x.size(2), 1}, result, x.device());
  if (y.numel() > 0) fusion({transposed_view(x, 1, 2)}, {y});
  return reshaped(std::move(y), {x.size(0), x.size(2)});
}

/// A shorter stack with the same sums, times a factor. Threads that step down long rows can load
/// packs, which those that lie across the rows cannot.
Tensor partly_summed(const Tensor& x, double factor) {
  static const BuiltInFusion scaled({ValueKind::floating, ValueKind::floating},
                                    [](const auto& in) { return std::vector{in[0] * in[1]}; });
  const std::array sums{Shape{x.size(0), 1, x.size(2)}};
  return scaled({x, factor}, {}, sums)[0];
}

bool is_worth_stepping(const Tensor& x) {
  return is_half(x.dtype()) && x.numel() >= 1 << 24 && x.size(1) >= 512 && x.size(2) % 8 == 0 &&
         x.strides()[2] == 1;
}

class Reductions : public ReductionKernels {
  Tensor reduce(ReduceOp op, const Tensor& x, std::optional<DType> result) const override {
    if (op == ReduceOp::sum && is_worth_stepping(x)) return reduce(op, partly_summed(x, 1), result);
    return run(
        is_floating(x.dtype()) ? fused<ValueKind::floating>(op) : fused<ValueKind::integer>(op), x,
        result.value_or(compute_type(x.dtype())));
  }

  Tensor mean(const Tensor& x) const override {
    if (is_worth_stepping(x))
      return reduce(ReduceOp::sum, partly_summed(x, 1.0 / x.size(1)), x.dtype());
    return run(fused<ValueKind::floating, blksprs::mean>(), x, x.dtype());
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const Reductions kernels;
  return kernels;
}

}  // namespace blksprs::cuda

// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
// These are fused functions, for whatever in_registers.cuh cannot take.
#include "core/kernels/dense/normalization.hpp"

#include "core/kernels/dense/fusion.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/normalization/arguments.cuh"
#include "cuda/dense/normalization/in_registers.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

using Exprs = BuiltInFusion::Exprs;
constexpr ValueKind kReal = ValueKind::floating;

/// From x, w, b and eps to y and the NormStatistics.
template <bool kIsCentred>
const BuiltInFusion& fused_norm() {
  static const BuiltInFusion fusion({kReal, kReal, kReal, kReal}, [](const Exprs& in) {
    const Expr& x = in[0];
    const Expr rough = kIsCentred ? mean(x, -1, true) : 0.0;
    const Expr rest = kIsCentred ? x - rough : x;
    // Far from 0, the mean's rounding error would pass for the row's spread.
    const Expr error = kIsCentred ? mean(rest, -1, true) : 0.0;
    const Expr r = rsqrt(maximum(mean(rest * rest, -1, true) - error * error, 0) + in[3]);
    const Expr shift = rough + error;
    return Exprs{(kIsCentred ? x - shift : x) * r * in[1] + in[2], shift, r, r};
  });
  return fusion;
}

/// From dy, the kept values, their NormStatistics, w and the sum's other gradient to dx, and then
/// to the shares of dw if there is a weight.
template <bool kIsCentred, bool kHasWeight>
const BuiltInFusion& fused_gradient() {
  static const BuiltInFusion fusion(
      {kReal, kReal, kReal, kReal, kReal, kReal, kReal}, [](const Exprs& in) {
        const Expr n = (in[1] - in[2]) * in[3];
        const Expr g = in[0] * in[5];
        const Expr dx =
            in[4] * ((kIsCentred ? g - mean(g, -1, true) : g) - n * mean(g * n, -1, true)) + in[6];
        return kHasWeight ? Exprs{dx, in[0] * n} : Exprs{dx};
      });
  return fusion;
}

Operand given_or(const Tensor& x, double absent) { return x.defined() ? Operand(x) : absent; }

void make_contiguous(std::initializer_list<Tensor*> tensors) {
  for (Tensor* x : tensors) {
    if (x->defined()) *x = contiguous_of(*x);
  }
}

NormResult forward_fused(const NormProblem& problem, const Tensor& sum) {
  const Tensor y = allocate(sum.shape(), problem.result_type, sum.device());
  const Tensor statistics =
      allocate({sum.size(0), NormStatistics<float>::kCount}, compute_type(y.dtype()), sum.device());
  const auto field = [&](int n) { return slice_view(statistics, 1, n, 1); };
  (problem.centred ? fused_norm<true>() : fused_norm<false>())(
      {sum, given_or(problem.weight, 1), given_or(problem.bias, 0), problem.eps},
      {y, field(0), field(1), field(2)});
  return {sum, y, sum, statistics};
}

NormGradients backward_fused(const NormGradientProblem& problem) {
  const Tensor& dy = problem.dy;
  const auto field = [&](int n) { return slice_view(problem.statistics, 1, n, 1); };
  const std::initializer_list<Operand> inputs{dy,
                                              problem.kept,
                                              field(0),
                                              field(1),
                                              field(2),
                                              given_or(problem.weight, 1),
                                              given_or(problem.dsum, 0)};
  NormGradients result{allocate(dy.shape(), problem.sum_type, dy.device())};
  if (problem.weight.defined()) {
    const auto& fusion =
        problem.centred ? fused_gradient<true, true>() : fused_gradient<false, true>();
    result.dweight = column_sums(fusion(inputs, {result.dx}, {problem.weight.shape()})[0]);
  } else {
    (problem.centred ? fused_gradient<true, false>() : fused_gradient<false, false>())(inputs,
                                                                                       {result.dx});
  }
  if (problem.wants_dbias) result.dbias = column_sums(dy);
  return result;
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& given) const override {
    const Context context(given.x.device());
    NormProblem problem = given;
    make_contiguous({&problem.x, &problem.addend, &problem.weight, &problem.bias});
    if (const auto result = norm_in_registers(context, problem)) return *result;
    return forward_fused(problem, sum_of_terms(problem));
  }

  NormGradients backward(const NormGradientProblem& given) const override {
    const Context context(given.dy.device());
    NormGradientProblem problem = given;
    make_contiguous({&problem.kept, &problem.weight, &problem.dy, &problem.dsum});
    if (const auto gradients = norm_in_registers(context, problem)) return *gradients;
    return backward_fused(problem);
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cuda

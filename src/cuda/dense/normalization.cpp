// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
// These are fused functions. Forward adds the residual stream's addend first. If y's type is
// narrower than the stream's, it keeps n in that type for backward, so that the stream need not be
// kept.
#include "core/kernels/dense/normalization.hpp"

#include "core/kernels/dense/fusion.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/runtime/lasting.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

using Exprs = BuiltInFusion::Exprs;
constexpr ValueKind kReal = ValueKind::floating;

/// What a forward function is traced for.
struct ForwardKind {
  auto operator<=>(const ForwardKind&) const = default;

  bool is_centred;
  /// None without an addend.
  std::optional<DType> sum_type;
  bool keeps_normalized;
};

/// From x, the addend, w, b and eps to y, r, and then n or μ, and the sum if there is an addend.
Exprs traced_norm(const ForwardKind& kind, const Exprs& in) {
  const Expr x =
      kind.sum_type ? (in[0] + in[1]).to(*kind.sum_type) : in[0];  // as backward will find it
  Expr shift = 0.0;
  Expr variance = mean(x * x, -1, true);
  if (kind.is_centred) {
    const Expr rough = mean(x, -1, true);
    const Expr rest = x - rough;
    // Far from 0, the mean's rounding error would pass for the row's spread.
    const Expr error = mean(rest, -1, true);
    shift = rough + error;
    variance = maximum(mean(rest * rest, -1, true) - error * error, 0);
  }
  const Expr r = rsqrt(variance + in[4]);
  const Expr n = (kind.is_centred ? x - shift : x) * r;
  Exprs results{n * in[2] + in[3], r, kind.keeps_normalized ? n : shift};
  if (kind.sum_type) results.push_back(x);
  return results;
}

struct BackwardKind {
  auto operator<=>(const BackwardKind&) const = default;

  bool is_centred;
  bool is_normalized;
  bool wants_rounded;
  bool wants_dweight;
  bool wants_dbias;
};

/// From dy, the kept values, r, μ, w and the sum's other gradient to dx, and then what is wanted.
Exprs traced_gradient(const BackwardKind& kind, const Exprs& in) {
  const Expr n = kind.is_normalized ? in[1] : (kind.is_centred ? in[1] - in[3] : in[1]) * in[2];
  const Expr g = in[0] * in[4];
  const Expr dx =
      in[2] * ((kind.is_centred ? g - mean(g, -1, true) : g) - n * mean(g * n, -1, true)) + in[5];
  Exprs results(kind.wants_rounded ? 2 : 1, dx);
  if (kind.wants_dweight) results.push_back(in[0] * n);
  if (kind.wants_dbias) results.push_back(in[0]);
  return results;
}

template <class Kind>
const BuiltInFusion& fusion_for(const Kind& kind, Exprs (*trace)(const Kind&, const Exprs&)) {
  static const Lasting<Kind, BuiltInFusion> known;
  return known.get(kind, [&] {
    return BuiltInFusion({kReal, kReal, kReal, kReal, kReal, kReal},
                         [&](const Exprs& in) { return trace(kind, in); });
  });
}

Operand given_or(const Tensor& x, double absent) { return x.defined() ? Operand(x) : absent; }

// The statistics are r and, unless n is kept, μ: [1 or 2, rows, 1].

Tensor statistic(const Tensor& all, int n) {
  return strided_view(all, {all.size(1), 1}, {1, 1}, n * all.size(1));
}

NormResult forward_fused(const NormProblem& problem) {
  const Tensor& x = problem.x;
  const bool adds = problem.addend.defined();
  const Tensor sum =
      adds ? allocate(x.shape(), promote(x.dtype(), problem.addend.dtype()), x.device()) : x;
  const Tensor y = allocate(x.shape(), problem.result_type, x.device());
  const ForwardKind kind{
      problem.centred, adds ? std::optional(sum.dtype()) : std::nullopt,
      problem.for_backward && element_size(y.dtype()) < element_size(sum.dtype())};
  const Tensor statistics =
      allocate({kind.keeps_normalized ? 1 : 2, x.size(0), 1}, compute_type(y.dtype()), x.device());
  const Tensor kept = kind.keeps_normalized ? allocate_like(y) : sum;
  const std::array outputs{y, statistic(statistics, 0),
                           kind.keeps_normalized ? kept : statistic(statistics, 1), sum};
  fusion_for(kind, traced_norm)({x, given_or(problem.addend, 0), given_or(problem.weight, 1),
                                 given_or(problem.bias, 0), problem.eps},
                                std::span(outputs).first(adds ? 4 : 3));
  return {sum, y, kept, statistics};
}

NormGradients backward_fused(const NormGradientProblem& problem) {
  const Tensor& dy = problem.dy;
  const BackwardKind kind{problem.centred, problem.statistics.size(0) == 1,
                          problem.wants_rounded && dy.dtype() != problem.sum_type,
                          problem.weight.defined(), problem.wants_dbias};
  NormGradients result{allocate(dy.shape(), problem.sum_type, dy.device()),
                       kind.wants_rounded ? allocate_like(dy) : Tensor()};
  const std::array outputs{result.dx, result.rounded};
  const std::vector<Shape> sums(int{kind.wants_dweight} + int{kind.wants_dbias}, {dy.size(1)});
  const std::vector<Tensor> partial =
      fusion_for(kind, traced_gradient)({dy, problem.kept, statistic(problem.statistics, 0),
                                         statistic(problem.statistics, kind.is_normalized ? 0 : 1),
                                         given_or(problem.weight, 1), given_or(problem.dsum, 0)},
                                        std::span(outputs).first(kind.wants_rounded ? 2 : 1), sums);
  if (kind.wants_dweight) result.dweight = column_sums(partial.front());
  if (kind.wants_dbias) result.dbias = column_sums(partial.back());
  return result;
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& problem) const override { return forward_fused(problem); }
  NormGradients backward(const NormGradientProblem& problem) const override {
    return backward_fused(problem);
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cuda

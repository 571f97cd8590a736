#include "core/kernels/norm.hpp"

#include "core/backend.hpp"
#include "core/copy.hpp"
#include "core/kernels/reduction.hpp"
#include "core/types.hpp"

namespace blksprs {

Tensor NormKernels::sum_of_terms(const NormProblem& problem) {
  const Tensor& x = problem.x;
  if (!problem.addend.defined()) return x;
  Tensor sum = allocate(x.shape(), promote(x.dtype(), problem.addend.dtype()), x.device());
  apply(ElementOp::add, sum.dtype(), sum, {x, problem.addend});
  return sum;
}

void NormKernels::add_dsum_and_dbias(const NormGradientProblem& problem, NormGradients& gradients) {
  if (problem.dsum.defined())
    apply(ElementOp::add, problem.sum_type, gradients.dx, {gradients.dx, problem.dsum});
  if (!problem.wants_dbias) return;
  const Tensor dy = reshaped(problem.dy, with_rank(problem.dy.shape(), 3));
  gradients.dbias =
      reshaped(backend(dy.device()).reduction.reduce(ReduceOp::sum, dy), {dy.size(2)});
}

}  // namespace blksprs

#include "core/kernels/dense/normalization.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"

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
  if (problem.wants_dbias) gradients.dbias = column_sums(problem.dy);
}

}  // namespace blksprs

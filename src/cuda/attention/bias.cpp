#include "cuda/attention/bias.hpp"

#include <algorithm>

#include "blksprs/runtime.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"
#include "cuda/attention/scores/terms.cuh"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

/// Of the last two axes.
struct Extents {
  int64_t rows;
  int64_t cols;
};

Extents extents_for_kernels(const AttentionProblem& problem, const Tensor& x) {
  return {x.size(-2), problem.bias_serves_all_keys() ? PairOffsets::kEqualCols : x.size(-1)};
}

bool is_addressable(const AttentionProblem& problem, const Tensor& x, Extents extents) {
  for (int axis = 0; axis + 1 < x.dim(); ++axis) {
    if (x.size(axis) > 1 && x.strides()[axis] % 8 != 0) return false;
  }
  return x.size(-2) == extents.rows && x.size(-1) == extents.cols && extents.cols % 8 == 0 &&
         (extents.rows % 8 == 0 || (extents.rows == 1 && problem.bias_serves_all_queries())) &&
         x.strides().back() == 1 && reinterpret_cast<uintptr_t>(x.data<void>()) % 16 == 0;
}

/// A view of zeros with x's batch axes, padded to whole quarters.
Tensor padded_zeros(const Tensor& x, Extents extents) {
  const Shape batch = leading(x.shape(), 2);
  const Shape padded = concatenated(batch, {round_up(extents.rows, 8), round_up(extents.cols, 8)});
  return strided_view(filled(padded, 0, x.dtype(), x.device()),
                      concatenated(batch, {extents.rows, extents.cols}),
                      contiguous_strides(padded));
}

Tensor addressable(const AttentionProblem& problem, const Tensor& x) {
  const Extents extents = extents_for_kernels(problem, x);
  if (is_addressable(problem, x, extents)) return x;
  Tensor copy = padded_zeros(x, extents);
  copy_into(copy, x);
  return copy;
}

/// Sums an axis of x, if `target` has only one entry along it.
Tensor summed_like(const Tensor& x, const Tensor& target, int axis) {
  if (x.size(axis) == target.size(axis)) return x;
  const int64_t inner = axis == x.dim() - 1 ? 1 : x.size(-1);
  const Tensor stack = reshaped(x, {x.numel() / x.size(axis) / inner, x.size(axis), inner});
  Shape shape = x.shape();
  shape[axis] = 1;
  return reshaped(reduction_kernels().reduce(ReduceOp::sum, stack), shape);
}

}  // namespace

AnyTensor addressable_bias(const AttentionProblem& problem) {
  const AnyTensor& bias = problem.terms.bias;
  if (!bias.defined()) return bias;
  if (!bias.is_sparse()) return addressable(problem, bias.dense());
  return detail::Access::pair(bias.sparse().layout(),
                              addressable(problem, contiguous_of(bias.values())));
}

BiasGradient::BiasGradient(const AttentionProblem& problem, const Tensor& dbias)
    : dbias_(dbias), staged_(dbias) {
  if (!dbias.defined()) return;
  Extents extents = extents_for_kernels(problem, dbias);
  // Only heads can take turns at an address, so a fixed order needs one for each pair.
  if (is_deterministic() && !problem.terms.bias.is_sparse())
    extents = {problem.q.size(2), problem.k.size(2)};
  if (!is_addressable(problem, dbias, extents)) staged_ = padded_zeros(dbias, extents);
}

void BiasGradient::finish() const {
  if (!dbias_.defined() || staged_.data<void>() == dbias_.data<void>()) return;
  const int last = dbias_.dim() - 1;
  copy_into(dbias_, summed_like(summed_like(staged_, dbias_, last - 1), dbias_, last));
}

}  // namespace blksprs::cuda

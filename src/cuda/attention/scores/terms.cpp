#include "cuda/attention/scores/terms.cuh"

#include "core/kernels/attention/attention.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

PairOffsets::PairOffsets(const Context& context, const AttentionProblem& problem,
                         const Tensor& values) {
  if (!values.defined()) return;
  const ScoreTerms& terms = problem.terms;
  const Shape own = leading(terms.bias.shape(), 2);
  Shape strides = leading(values.strides(), 2);
  if (terms.bias.is_sparse()) {
    layout_ = {context, terms.bias.sparse().layout()};
    strides = contiguous_strides(own);
  }
  batch_ = {terms.batch, {broadcast_strides(own, strides, terms.batch)}};
  pitch_ = values.strides()[values.dim() - 2];
  if (terms.bias.is_sparse()) return;
  if (values.size(-2) != problem.q.size(2)) pitch_ = 0;
  if (values.size(-1) != problem.k.size(2)) key_bits_ = kEqualCols - 1;
}

template <class Scalar>
TermsView<Scalar>::TermsView(const Context& context, const AttentionProblem& problem)
    : scale(static_cast<Scalar>(problem.scale)),
      cap(static_cast<Scalar>(problem.terms.cap)),
      kept_scale(static_cast<Scalar>(problem.dropout.scale)),
      dropout(problem.dropout),
      any(problem.terms.any()),
      queries(static_cast<int>(problem.q.size(2))),
      keys(static_cast<int>(problem.k.size(2))),
      bias(context, problem.terms.bias.values()),
      bias_offsets(context, problem, problem.terms.bias.values()),
      slopes(context.use_if_defined<Scalar>(problem.terms.slopes)),
      products(context.use_if_defined<Scalar>(problem.terms.products)),
      query_coordinates(context.use_if_defined<int64_t>(problem.terms.query_coordinates)),
      key_coordinates(context.use_if_defined<int64_t>(problem.terms.key_coordinates)),
      table_rows(products != nullptr ? problem.terms.products.size(2) : 0),
      relation_count(static_cast<int>(problem.terms.relations.size())) {
  std::ranges::copy(problem.terms.relations, relations);
}

template <class Scalar>
TermSums<Scalar>::TermSums(const Context& context, const AttentionProblem& problem,
                           const TermGradients& gradients)
    : dbias(context, gradients.dbias),
      dbias_offsets(context, problem, gradients.dbias),
      dbias_is_shared(gradients.dbias.defined() && problem.bias_is_shared()),
      dproducts(context.use_if_defined<Scalar>(gradients.dproducts)),
      dslopes(context.use_if_defined<Scalar>(gradients.dslopes)) {}

template TermsView<float>::TermsView(const Context&, const AttentionProblem&);
template TermsView<double>::TermsView(const Context&, const AttentionProblem&);
template TermSums<float>::TermSums(const Context&, const AttentionProblem&, const TermGradients&);
template TermSums<double>::TermSums(const Context&, const AttentionProblem&, const TermGradients&);

}  // namespace blksprs::cuda

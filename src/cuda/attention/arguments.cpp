#include "cuda/attention/arguments.hpp"

#include "cuda/attention/bias.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {

AttentionProblem with_aligned_rows(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(std::move(*x));
  problem.score.bias = addressable_bias(problem.score.bias);
  return problem;
}

template <class T>
AttentionInputs<T>::AttentionInputs(const Context& context, const AttentionProblem& problem)
    : q(context, problem.q), k(context, problem.k), v(context, problem.v), group(problem.group()) {}

template AttentionInputs<void>::AttentionInputs(const Context&, const AttentionProblem&);
template AttentionInputs<double>::AttentionInputs(const Context&, const AttentionProblem&);

template <class T>
AttentionArguments<T>::AttentionArguments(const Context& context, const AttentionProblem& problem,
                                          const AttentionOutputs& results)
    : in(context, problem),
      out(context, results.out),
      log_sum_exp(context.use<Scalar>(results.log_sum_exp)),
      sinks(context.use_if_defined<Scalar>(problem.score.sinks)),
      largest_trusted(cuda::largest_trusted(problem.q.dtype())),
      has_other_keys(problem.has_other_keys) {}

template AttentionArguments<void>::AttentionArguments(const Context&, const AttentionProblem&,
                                                      const AttentionOutputs&);
template AttentionArguments<double>::AttentionArguments(const Context&, const AttentionProblem&,
                                                        const AttentionOutputs&);

RedoState* redo_state(const Context& context) {
  static_assert(sizeof(RedoState) + sizeof(uint32_t) <= kCounters * sizeof(uint32_t));
  return reinterpret_cast<RedoState*>(context.use<uint32_t>(task_counter(context)) + 1);
}

Tensor allocate_notes(const Context& context, const AttentionOutputs& results) {
  constexpr int64_t kNumbers = sizeof(QueryNote<float>) / sizeof(float);
  return context.allocate({results.log_sum_exp.numel(), kNumbers}, results.log_sum_exp.dtype());
}

}  // namespace blksprs::cuda

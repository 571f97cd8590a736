#include "cuda/attention/arguments.cuh"

#include "core/kernels/attention/attention.hpp"

namespace blksprs::cuda {

template <class T>
AttentionInputs<T>::AttentionInputs(const Context& context, const AttentionProblem& problem)
    : q(context, problem.q),
      k(context, problem.k),
      v(context, problem.v),
      group(static_cast<uint32_t>(problem.group())) {}

template AttentionInputs<void>::AttentionInputs(const Context&, const AttentionProblem&);
template AttentionInputs<float>::AttentionInputs(const Context&, const AttentionProblem&);
template AttentionInputs<double>::AttentionInputs(const Context&, const AttentionProblem&);

}  // namespace blksprs::cuda

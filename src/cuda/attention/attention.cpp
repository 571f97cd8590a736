// Picks the path for a type, and stands a padded copy in for each tensor that it cannot address.
#include "core/types.hpp"
#include "cuda/aligned_rows.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

AttentionProblem with_aligned_rows(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(*x);
  return problem;
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    const Context context(out.device());
    const ForwardResults results{
        writable(out), context.allocate(leading(out.shape(), 1), compute_type(out.dtype()))};
    const auto path = is_half(out.dtype()) ? tensor_cores::forward : generic::forward;
    path(context, with_aligned_rows(problem), results);
    write_back(out, results.out);
    return results.log_sum_exp;
  }

  void backward(const AttentionProblem& problem, const Tensor& out, const Tensor& log_sum_exp,
                const Tensor& dout, const AttentionGradients& gradients) const override {
    const Context context(out.device());
    const AttentionGradients written{writable(gradients.dq), writable(gradients.dk),
                                     writable(gradients.dv)};
    const auto path = is_half(out.dtype()) ? tensor_cores::backward : generic::backward;
    path(context, with_aligned_rows(problem), {readable(out), log_sum_exp}, readable(dout),
         written);
    write_back(gradients.dq, written.dq);
    write_back(gradients.dk, written.dk);
    write_back(gradients.dv, written.dv);
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cuda

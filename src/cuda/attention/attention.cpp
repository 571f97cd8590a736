// Picks the path for a type, and stands a padded copy in for each tensor that it cannot address.
#include "core/copy.hpp"
#include "core/types.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

/// The multiple of elements on which rows must start and end.
int64_t grain_of(const Tensor& x) { return is_half(x.dtype()) ? 8 : 1; }

bool is_addressable(const Tensor& x) {
  const int64_t grain = grain_of(x);
  for (int axis = 0; axis < 3; ++axis) {
    if (x.size(axis) > 1 && x.strides()[axis] % grain != 0) return false;
  }
  const auto address = reinterpret_cast<uintptr_t>(x.data<void>());
  return x.strides()[3] == 1 && x.size(3) % grain == 0 &&
         address % (grain * element_size(x.dtype())) == 0;
}

Tensor padded_like(const Tensor& x) {
  return allocate({x.size(0), x.size(1), x.size(2), round_up(x.size(3), grain_of(x))}, x.dtype(),
                  x.device());
}

Tensor readable(const Tensor& x) {
  if (is_addressable(x)) return x;
  Tensor padded = padded_like(x);
  fill(slice_view(padded, 3, x.size(3), padded.size(3) - x.size(3)), 0);
  copy_into(slice_view(padded, 3, 0, x.size(3)), x);
  return padded;
}

AttentionProblem readable(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(*x);
  return problem;
}

Tensor writable(const Tensor& x) { return is_addressable(x) ? x : padded_like(x); }

void write_back(const Tensor& x, const Tensor& written) {
  if (!is_addressable(x)) copy_into(x, slice_view(written, 3, 0, x.size(3)));
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    const Context context(out.device());
    const ForwardResults results{
        writable(out), context.allocate(leading(out.shape(), 1), compute_type(out.dtype()))};
    const auto path = is_half(out.dtype()) ? tensor_cores::forward : generic::forward;
    path(context, readable(problem), results);
    write_back(out, results.out);
    return results.log_sum_exp;
  }

  void backward(const AttentionProblem& problem, const Tensor& out, const Tensor& log_sum_exp,
                const Tensor& dout, const AttentionGradients& gradients) const override {
    const Context context(out.device());
    const AttentionGradients written{writable(gradients.dq), writable(gradients.dk),
                                     writable(gradients.dv)};
    const auto path = is_half(out.dtype()) ? tensor_cores::backward : generic::backward;
    path(context, readable(problem), {readable(out), log_sum_exp}, readable(dout), written);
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

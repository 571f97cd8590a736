// The AdamW step that core/kernels/optimizer.hpp defines, in one pass over a parameter.
//
// Tiling: a thread takes one pack.
#include "core/copy.hpp"
#include "core/kernels/optimizer.hpp"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda {
namespace {

template <class T, int kWidth>
__global__ void adamw_step(int64_t count, Floats parameter, Floats grad, Pack<T, kWidth>* first,
                           Pack<T, kWidth>* second, AdamStep step) {
  const int64_t item = item_index();
  if (item * kWidth >= count) return;
  auto m = first[item];
  auto v = second[item];
  auto p = parameter.load<T, kWidth>(item * kWidth);
  const auto g = grad.load<T, kWidth>(item * kWidth);
  for (int n = 0; n < kWidth; ++n) {
    m[n] = T(step.beta1) * m[n] + T(1 - step.beta1) * g[n];
    v[n] = T(step.beta2) * v[n] + T(1 - step.beta2) * g[n] * g[n];
    const T spread = ::sqrt(v[n]) / T(step.root_correction) + T(step.eps);
    p[n] = T(step.decay) * p[n] - T(step.step_size) * m[n] / spread;
  }
  first[item] = m;
  second[item] = v;
  parameter.store(item * kWidth, p);
}

class Optimizers : public OptimizerKernels {
  void adamw(const Tensor& parameter, const Tensor& grad, const Tensor& m, const Tensor& v,
             const AdamStep& step) const override {
    const Context context(parameter.device());
    const Tensor held = contiguous_of(grad);
    const Floats p(context, parameter), g(context, held);
    const int64_t count = parameter.numel();
    with_packs(parameter.dtype(), count, {p, g}, [&]<class T, int kWidth>() {
      launch(context, adamw_step<T, kWidth>, thread_per_item(count / kWidth), count, p, g,
             context.use<Pack<T, kWidth>>(m), context.use<Pack<T, kWidth>>(v), step);
    });
  }
};

}  // namespace

const OptimizerKernels& optimizer_kernels() {
  static const Optimizers kernels;
  return kernels;
}

}  // namespace blksprs::cuda

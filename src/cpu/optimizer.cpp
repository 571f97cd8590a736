// The AdamW step that core/kernels/optimizer.hpp defines.
//
// Tiling: runs of adjacent elements.
#include "core/kernels/optimizer.hpp"

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

class Optimizers : public OptimizerKernels {
  void adamw(const Tensor& parameter, const Tensor& grad, const Tensor& first, const Tensor& second,
             const AdamStep& step) const override {
    with_float_type(parameter.dtype(), [&]<class T>(T) {
      const Tensor weights = contiguous_as(parameter, kTypeOf<T>);
      const Tensor gradient = contiguous_as(grad, kTypeOf<T>);
      parallel_for(parameter.numel(), 4, [&](int64_t begin, int64_t end) {
        const auto run = [&](const Tensor& x) {
          return RowMap<T>(x.data<T>() + begin, end - begin);
        };
        RowMap<T> p = run(weights);
        RowMap<T> m = run(first);
        RowMap<T> v = run(second);
        m = T(step.beta1) * m + T(1 - step.beta1) * run(gradient);
        v = T(step.beta2) * v + T(1 - step.beta2) * run(gradient).square();
        p = T(step.decay) * p -
            T(step.step_size) * m / (square_root(v) / T(step.root_correction) + T(step.eps));
      });
      if (parameter.dtype() != kTypeOf<T>) copy_into(parameter, weights);
    });
  }
};

}  // namespace

const OptimizerKernels& optimizer_kernels() {
  static const Optimizers kernels;
  return kernels;
}

}  // namespace blksprs::cpu

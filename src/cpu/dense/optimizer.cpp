// The passes over parameters and gradients that core/kernels/dense/optimizer.hpp defines.
//
// Tiling: one tensor after another, in runs of adjacent elements.
#include "core/kernels/dense/optimizer.hpp"

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// The parameter in its compute type, to be updated in place.
Tensor working_copy(const Update& update) {
  if (!update.unrounded.defined()) return update.parameter;
  const Tensor now = copy_of(update.parameter, DType::f32);
  const Tensor before = copy_of(copy_of(update.unrounded, update.parameter.dtype()), DType::f32);
  const auto all = [](const Tensor& x) { return RowMap<float>(x.data<float>(), x.numel()); };
  all(update.unrounded) = (all(now) == all(before)).select(all(update.unrounded), all(now));
  return update.unrounded;
}

/// Calls `rule(p, g, m, v, rates)` on runs, in the compute type. A missing moment's run is empty.
template <class Rule>
void update_all(std::span<const Update> updates, Rule rule) {
  for (const Update& update : updates) {
    with_float_type(update.parameter.dtype(), [&]<class T>(T) {
      const Tensor weights = working_copy(update);
      const Tensor gradient = contiguous_as(update.grad, kTypeOf<T>);
      parallel_for(weights.numel(), 4, [&](int64_t begin, int64_t end) {
        const auto run = [&](const Tensor& x) {
          return x.defined() ? RowMap<T>(x.data<T>() + begin, end - begin) : RowMap<T>(nullptr, 0);
        };
        rule(run(weights), run(gradient), run(update.m), run(update.v), update.rates.get());
      });
      if (update.parameter.dtype() != kTypeOf<T>) copy_into(update.parameter, weights);
    });
  }
}

class Optimizers : public OptimizerKernels {
  void sgd(std::span<const Update> updates, double momentum,
           const Skipping& /*skipping*/) const override {
    update_all(updates, [&]<class T>(RowMap<T> p, const RowMap<T>& g, RowMap<T> m, const RowMap<T>&,
                                     Rates rates) {
      const auto descend = [&](const auto& direction) {
        if (m.size() > 0) p -= T(rates.step_size) * (m = T(momentum) * m + direction);
        if (m.size() == 0) p -= T(rates.step_size) * direction;
      };
      rates.decay > 0 ? descend(g + T(rates.decay) * p) : descend(g);
    });
  }

  void adamw(std::span<const Update> updates, const AdamConstants& adam,
             const Skipping& /*skipping*/) const override {
    update_all(updates, [&]<class T>(RowMap<T> p, const RowMap<T>& g, RowMap<T> m, RowMap<T> v,
                                     Rates rates) {
      m = T(adam.beta1) * m + T(1 - adam.beta1) * g;
      v = T(adam.beta2) * v + T(1 - adam.beta2) * g * g;  // g² alone would overflow sooner
      p = T(rates.decay) * p -
          T(rates.step_size) * m / (square_root(v) / T(rates.root_correction) + T(adam.eps));
    });
  }

  Tensor sum_of_squares(std::span<const Tensor> tensors) const override {
    double total = 0;
    for (const Tensor& x : tensors) {
      with_float_type(x.dtype(), [&]<class T>(T) {
        const Rows<T> values(reshaped(x, {x.numel()}));
        total += values[0].template cast<double>().square().sum();
      });
    }
    return filled({}, total, DType::f64, Device::cpu());
  }

  void scale(std::span<const Tensor> tensors, const Tensor& factor) const override {
    const auto number = factor.item<double>();
    if (number == 1) return;
    for (const Tensor& x : tensors) apply(ElementOp::mul, x.dtype(), x, {x, number});
  }
};

}  // namespace

const OptimizerKernels& optimizer_kernels() {
  static const Optimizers kernels;
  return kernels;
}

}  // namespace blksprs::cpu

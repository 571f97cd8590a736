// The passes over parameters and gradients that core/kernels/dense/optimizer.hpp defines.
//
// Tiling: by lists of tensors (tensor_list.cuh). Each block has its own part of a sum of squares,
// and a reduction adds those.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/dense/tensor_list.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

/// Its momentum is beta1.
template <class T>
struct SgdRule : AdamConstants {
  __device__ void operator()(T& p, T g, T& m, T&, const Rates& rates) const {
    if (rates.decay > 0) g += T(rates.decay) * p;
    m = T(beta1) * m + g;
    p -= T(rates.step_size) * m;
  }
};

template <class T>
struct AdamRule : AdamConstants {
  __device__ void operator()(T& p, T g, T& m, T& v, const Rates& rates) const {
    m = T(beta1) * m + T(1 - beta1) * g;
    v = T(beta2) * v + T(1 - beta2) * g * g;
    const T spread = ::sqrt(v) / T(rates.root_correction) + T(eps);
    p = T(rates.decay) * p - T(rates.step_size) * m / spread;
  }
};

template <class T>
__device__ T rounded_to(ElementType half_type, T value) {
  return half_type == ElementType::bf16 ? convert<T>(convert<bf16>(value))
                                        : convert<T>(convert<f16>(value));
}

template <class T, template <class> class Rule>
__global__ void __launch_bounds__(kBlockThreads)
    update_parameters(const __grid_constant__ TensorList<UpdateItem<T>> list,
                      AdamConstants constants, const bool* skips, const double* skipped) {
  const Rule<T> rule{constants};
  await_last_kernel();
  if (skips != nullptr && *skips) return;
  const int index = list.own_index();
  const UpdateItem<T>& item = list.items[index];
  Rates rates = item.rates.get();
  if (skipped != nullptr && *skipped > 0 && rates.steps > 0) {
    const auto correction = [](double beta, double steps) {
      return 1 - ::exp(steps * ::log(beta));
    };
    const double made = rates.steps - *skipped;
    rates.step_size *= correction(constants.beta1, rates.steps) / correction(constants.beta1, made);
    rates.root_correction = ::sqrt(correction(constants.beta2, made));
  }
  Floats grad = item.parameter;
  grad.data = const_cast<void*>(item.grad);
  list.for_each_pack(index, [&]<int kWidth>(int64_t at) {
    using Values = Pack<T, kWidth>;
    const auto pack_of = [&](T* moment) -> Values& {
      return *reinterpret_cast<Values*>(moment + at);
    };
    Values m = item.m != nullptr ? pack_of(item.m) : Values::of(0);
    Values v = item.v != nullptr ? pack_of(item.v) : Values::of(0);
    Values p = item.parameter.template load<T, kWidth>(at);
    if (item.unrounded != nullptr) {
      const Values last = pack_of(item.unrounded);
      for (int n = 0; n < kWidth; ++n) {
        if (rounded_to(item.parameter.dtype, last[n]) == p[n]) p[n] = last[n];
      }
    }
    const Values g = grad.load<T, kWidth>(at);
    for (int n = 0; n < kWidth; ++n) rule(p[n], g[n], m[n], v[n], rates);
    if (item.m != nullptr) pack_of(item.m) = m;
    if (item.v != nullptr) pack_of(item.v) = v;
    if (item.unrounded != nullptr) pack_of(item.unrounded) = p;
    item.parameter.store(at, p);
  });
}

template <class = void>
__global__ void __launch_bounds__(kBlockThreads)
    sum_squares(const __grid_constant__ TensorList<PlainItem> list, double* parts) {
  await_last_kernel();
  const int index = list.own_index();
  double total = 0;
  list.for_each_pack(index, [&]<int kWidth>(int64_t at) {
    for (const double x : list.items[index].values.load<double, kWidth>(at).values) total += x * x;
  });
  total = reduce_row(total, Plus());
  if (threadIdx.x == 0) parts[blockIdx.x] = total;
}

template <class = void>
__global__ void __launch_bounds__(kBlockThreads)
    scale_all(const __grid_constant__ TensorList<PlainItem> list, const double* factor) {
  await_last_kernel();
  const double number = *factor;
  if (number == 1) return;
  const int index = list.own_index();
  const Floats& values = list.items[index].values;
  list.for_each_pack(index, [&]<int kWidth>(int64_t at) {
    auto pack = values.load<double, kWidth>(at);
    for (double& x : pack.values) x *= number;
    values.store(at, pack);
  });
}

}  // namespace blksprs::cuda

// The passes over parameters and gradients that core/kernels/optimizer.hpp defines.
//
// Tiling: by lists of tensors (tensor_list.cuh). Each block has its own part of a sum of squares,
// and a reduction adds those.
#include <vector>

#include "core/kernels/dense/optimizer.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/rows.cuh"
#include "cuda/dense/tensor_list.cuh"
#include "cuda/kernels.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

template <class T>
struct UpdateItem {
  int64_t count;
  bool is_aligned;
  Floats parameter;
  const void* grad;  // of the parameter's type
  T* m;
  T* v;
  Varying<Rates> rates;
};

template <class T>
struct SgdRule {
  __device__ void operator()(T& p, T g, T& m, T&, const Rates& rates) const {
    if (rates.decay > 0) g += T(rates.decay) * p;
    m = T(momentum) * m + g;
    p -= T(rates.step_size) * m;
  }

  double momentum;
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

template <class T, class Rule>
__global__ void __launch_bounds__(kBlockThreads)
    update_parameters(const __grid_constant__ TensorList<UpdateItem<T>> list, Rule rule) {
  await_last_kernel();
  const int index = list.own_index();
  const UpdateItem<T>& item = list.items[index];
  const Rates rates = item.rates.get();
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
    const Values g = grad.load<T, kWidth>(at);
    for (int n = 0; n < kWidth; ++n) rule(p[n], g[n], m[n], v[n], rates);
    if (item.m != nullptr) pack_of(item.m) = m;
    if (item.v != nullptr) pack_of(item.v) = v;
    item.parameter.store(at, p);
  });
}

template <class T, class Rule>
void update_those_computed_as(std::span<const Update> updates, Rule rule) {
  if (updates.empty()) return;
  const Context context(updates[0].parameter.device());
  std::vector<UpdateItem<T>> items;
  for (const Update& update : updates) {
    if (compute_type(update.parameter.dtype()) != detail::dtype_of<T>()) continue;
    const Floats p(context, update.parameter), g(context, update.grad);
    items.push_back({update.parameter.numel(), p.is_aligned_for(4) && g.is_aligned_for(4), p,
                     g.data, context.use_if_defined<T>(update.m),
                     context.use_if_defined<T>(update.v), update.rates});
  }
  in_lists<UpdateItem<T>>(items, [&](const auto& list, const Grid& grid) {
    launch_early(context, update_parameters<T, Rule>, grid, list, rule);
  });
}

struct PlainItem {
  int64_t count;
  bool is_aligned;
  Floats values;
};

std::vector<PlainItem> items_of(const Context& context, std::span<const Tensor> tensors) {
  std::vector<PlainItem> items;
  for (const Tensor& x : tensors) {
    const Floats values(context, x);
    items.push_back({x.numel(), values.is_aligned_for(4), values});
  }
  return items;
}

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

class Optimizers : public OptimizerKernels {
  void sgd(std::span<const Update> updates, double momentum) const override {
    update_those_computed_as<float>(updates, SgdRule<float>{momentum});
    update_those_computed_as<double>(updates, SgdRule<double>{momentum});
  }

  void adamw(std::span<const Update> updates, const AdamConstants& constants) const override {
    update_those_computed_as<float>(updates, AdamRule<float>{constants});
    update_those_computed_as<double>(updates, AdamRule<double>{constants});
  }

  Tensor sum_of_squares(std::span<const Tensor> tensors) const override {
    const Context context(tensors[0].device());
    int64_t chunks = 0;
    for (const Tensor& x : tensors) chunks += ceil_div(x.numel(), kChunk);
    const Tensor parts = context.allocate({1, chunks, 1}, DType::f64);
    double* next = context.use<double>(parts);
    in_lists<PlainItem>(items_of(context, tensors), [&](const auto& list, const Grid& grid) {
      launch_early(context, sum_squares, grid, list, next);
      next += grid.blocks;
    });
    return reshaped(reduction_kernels().reduce(ReduceOp::sum, parts), {});
  }

  void scale(std::span<const Tensor> tensors, const Tensor& factor) const override {
    const Context context(factor.device());
    in_lists<PlainItem>(items_of(context, tensors), [&](const auto& list, const Grid& grid) {
      launch_early(context, scale_all, grid, list, context.use<double>(factor));
    });
  }
};

}  // namespace

const OptimizerKernels& optimizer_kernels() {
  static const Optimizers kernels;
  return kernels;
}

}  // namespace blksprs::cuda

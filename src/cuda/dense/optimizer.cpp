#include "core/kernels/dense/optimizer.hpp"

#include <vector>

#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/arguments.cuh"
#include "cuda/dense/tensor_list.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/dense/optimizer.cuh";
constexpr Kernel<TensorList<UpdateItem<>>, AdamConstants, const bool*, const double*> kUpdate(
    kFile, "update_parameters", [](int) {
      return every({wide_floats(), {"SgdRule", "AdamRule"}});
    });
constexpr Kernel<TensorList<PlainItem>, double*> kSumSquares(kFile, "sum_squares");
constexpr Kernel<TensorList<PlainItem>, const double*> kScale(kFile, "scale_all");
const Listed kListed{&kUpdate, &kSumSquares, &kScale};

void update_all(std::span<const Update> updates, const char* rule, const AdamConstants& constants,
                const Skipping& skipping) {
  if (updates.empty()) return;
  const Context context(updates[0].parameter.device());
  for (const DType compute : {DType::f32, DType::f64}) {
    std::vector<UpdateItem<>> items;
    for (const Update& update : updates) {
      if (compute_type(update.parameter.dtype()) != compute) continue;
      const Floats p(context, update.parameter), g(context, update.grad);
      items.push_back({update.parameter.numel(), p.is_aligned_for(4) && g.is_aligned_for(4), p,
                       g.data, context.use_if_defined(update.m), context.use_if_defined(update.v),
                       context.use_if_defined(update.unrounded), update.rates});
    }
    in_lists(items, [&](const auto& list, const Grid& grid) {
      launch(context, kUpdate(compute, rule), early(grid), list, constants,
             context.use_if_defined<bool>(skipping.skips),
             context.use_if_defined<double>(skipping.skipped));
    });
  }
}

std::vector<PlainItem> items_of(const Context& context, std::span<const Tensor> tensors) {
  std::vector<PlainItem> items;
  for (const Tensor& x : tensors) {
    const Floats values(context, x);
    items.push_back({x.numel(), values.is_aligned_for(4), values});
  }
  return items;
}

class Optimizers : public OptimizerKernels {
  void sgd(std::span<const Update> updates, double momentum,
           const Skipping& skipping) const override {
    update_all(updates, "SgdRule", {momentum, 0, 0}, skipping);
  }

  void adamw(std::span<const Update> updates, const AdamConstants& constants,
             const Skipping& skipping) const override {
    update_all(updates, "AdamRule", constants, skipping);
  }

  Tensor sum_of_squares(std::span<const Tensor> tensors) const override {
    const Context context(tensors[0].device());
    int64_t chunks = 0;
    for (const Tensor& x : tensors) chunks += ceil_div(x.numel(), kChunk);
    const Tensor parts = context.allocate({1, chunks, 1}, DType::f64);
    auto* next = context.use<double>(parts);
    in_lists(items_of(context, tensors), [&](const auto& list, const Grid& grid) {
      launch(context, kSumSquares(), early(grid), list, next);
      next += grid.blocks;
    });
    return reshaped(reduction_kernels().reduce(ReduceOp::sum, parts), {});
  }

  void scale(std::span<const Tensor> tensors, const Tensor& factor) const override {
    const Context context(factor.device());
    in_lists(items_of(context, tensors), [&](const auto& list, const Grid& grid) {
      launch(context, kScale(), early(grid), list, context.use<double>(factor));
    });
  }
};

}  // namespace

const OptimizerKernels& optimizer_kernels() {
  static const Optimizers kernels;
  return kernels;
}

}  // namespace blksprs::cuda

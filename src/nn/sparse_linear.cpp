#include <cmath>

#include "blksprs/autograd.hpp"
#include "blksprs/nn/layers.hpp"
#include "blksprs/nn/optimizers.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/sorting.hpp"
#include "blksprs/sparse/conversion.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/type_rules.hpp"
#include "nn/initial_values.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kSparseLinear = "SparseLinear";
constexpr auto kWeight = "weight";

Shape grid_of(const Layout& layout) {
  return grid_shape(kSparseLinear, layout.shape(), layout.block_size());
}

/// Of each present block, counted along the grid's rows.
Tensor places_of(const Layout& layout, Device device) {
  const Tensor coordinates = layout.coordinates(device);
  return coordinates.select(1, 1) * grid_of(layout)[1] + coordinates.select(1, 2);
}

Layout layout_like(const Layout& layout, const Tensor& places) {
  const Shape grid = grid_of(layout);
  const Tensor present =
      scatter(Tensor::zeros({grid.numel()}, {DType::boolean, places.device()}), 0, places, true);
  return Layout::from_grid(present.reshape(grid), layout.block_size(), layout.shape());
}

Tensor squared_norms(const BlksprsTensor& x) {
  const auto of_block = [&](const Expr& value) {
    const Expr wide = value.to(compute_type(x.dtype()));
    return sum(wide * wide, -1, true);
  };
  return fuse(of_block, x.values().flatten(1)).flatten();
}

int64_t blocks_in_share(const Layout& layout, double share) {
  check_probability(kSparseLinear, "share", share);
  return std::llround(share * static_cast<double>(layout.block_count()));
}

Tensor places_without_smallest(const BlksprsTensor& weight, int64_t dropped) {
  const Tensor kept = topk(squared_norms(weight), weight.layout().block_count() - dropped).indices;
  return index_select(places_of(weight.layout(), weight.device()), 0, kept);
}

}  // namespace

SparseLinear::SparseLinear(const Layout& layout, const LinearOptions& options) {
  check_defined(kSparseLinear, "layout", layout);
  if (layout.shape().size() != 2)
    fail(kSparseLinear, "expected a layout [out, in], got {}", layout.shape());
  const double inputs = std::max(layout.density() * static_cast<double>(layout.shape()[1]), 1.0);
  values_ = add_changing_parameter(
      kWeight, BlksprsTensor(layout, initial_values(values_shape(layout), inputs)));
  bias =
      add_parameter("bias", options.bias ? initial_values({layout.shape()[0]}, inputs) : Tensor(),
                    &SparseLinear::bias);
}

BlksprsTensor SparseLinear::weight() const { return sparse_parameter(kWeight); }

Tensor SparseLinear::operator()(const Tensor& x) const {
  // The constructor zeroes the padding, which whoever sets the parameter may have overwritten.
  Tensor y = linear(x, BlksprsTensor(weight().layout(), values_), bias);
  if (!watched_ || !y.requires_grad()) return y;
  refuse_capture(kSparseLinear, "replays would go on watching the gradient");
  return attach_gradient(
      y.detach(), {y},
      [total = watched_, input = Saved(x.detach().to(y.dtype()))](const Tensor& dy) {
        const auto rows = [](const Tensor& own) { return own.unsqueeze(0).flatten(0, -2); };
        const Tensor dense = matmul(rows(dy).transpose(0, 1), rows(input.get()));
        *total = total->defined() ? *total + dense : dense;
        return std::vector{dy};
      });
}

void SparseLinear::set_layout(const Layout& layout, Optimizer* optimizer) {
  check_defined(kSparseLinear, "layout", layout);
  const Layout old = weight().layout();
  if (layout.shape() != old.shape() || layout.block_size() != old.block_size()) {
    fail(kSparseLinear, "expected a layout {} in blocks of {}, got {} in blocks of {}", old.shape(),
         old.block_size(), layout.shape(), layout.block_size());
  }
  const NoGrad no_grad;
  const auto moved = [&](const Tensor& values) {
    return adapt_layout(BlksprsTensor(old, values), layout).values();
  };
  const BlksprsTensor weights(layout, moved(values_));
  if (optimizer != nullptr) optimizer->move_state(values_, moved);
  replace_parameter(kWeight, weights);
}

void SparseLinear::prune(double share, Optimizer* optimizer) {
  const NoGrad no_grad;
  const Layout old = weight().layout();
  set_layout(layout_like(old, places_without_smallest(weight(), blocks_in_share(old, share))),
             optimizer);
}

void SparseLinear::watch_gradient() { watched_ = std::make_shared<Tensor>(); }

void SparseLinear::rewire(double share, Optimizer* optimizer) {
  if (!watched_ || !watched_->defined())
    fail(kSparseLinear, "rewire needs a backward pass of a call since watch_gradient");
  const NoGrad no_grad;
  const Layout old = weight().layout();
  const int64_t count =
      std::min(blocks_in_share(old, share), grid_of(old).numel() - old.block_count());
  const Tensor norms =
      squared_norms(to_sparse(*watched_, Layout::full(old.shape(), old.block_size())));
  const Tensor grown = topk(scatter(norms, 0, places_of(old, norms.device()), -1), count).indices;
  set_layout(layout_like(old, cat({places_without_smallest(weight(), count), grown})), optimizer);
  watched_.reset();
}

}  // namespace blksprs::nn

#include "blksprs/blksprs_tensor.hpp"

#include "autograd/node.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/tensor/handle_access.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// A new leaf from `make(shape, options)`.
template <class Make>
BlksprsTensor made_by(std::string_view op, const Layout& layout, Options options, Make make) {
  check_defined(op, "layout", layout);
  const Tensor values = make(values_shape(layout), Options{options.dtype, options.device});
  return BlksprsTensor(layout, values).set_requires_grad(options.requires_grad);
}

}  // namespace

BlksprsTensor::BlksprsTensor(Layout layout, const Tensor& values)
    : layout_(std::move(layout)), values_(values) {
  check_defined("BlksprsTensor", "layout", layout_);
  check_shape("BlksprsTensor", "values", values, values_shape(layout_));
  if (!impl_of(layout_).is_ragged()) return;

  const OpScope scope("BlksprsTensor", values);
  values_ = attach_gradient(backend(values.device()).blocks.zero_padding(values, layout_), {values},
                            [](const Tensor& dy) { return Gradients{dy}; });
  if (!values_.requires_grad()) return;
  // Made from a leaf, the copy behaves as the leaf would: it has a grad(), and outlives a backward.
  slot_of(values_).collects = impl_of(values_).node->reusable = is_leaf(values);
  slot_of(values_).padded_layout = layout_;
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
BlksprsTensor BlksprsTensor::operator=(const BlksprsTensor& source) && {
  if (defined()) check_layout("=", "the source", source, layout_);
  std::move(values_) = source.values_;
  return *this;
}

BlksprsTensor BlksprsTensor::zeros(const Layout& layout, Options options) {
  return made_by("BlksprsTensor::zeros", layout, options,
                 [](const Shape& shape, Options plain) { return Tensor::zeros(shape, plain); });
}

BlksprsTensor BlksprsTensor::ones(const Layout& layout, Options options) {
  return made_by("BlksprsTensor::ones", layout, options,
                 [](const Shape& shape, Options plain) { return Tensor::ones(shape, plain); });
}

BlksprsTensor BlksprsTensor::randn(const Layout& layout, Options options) {
  return made_by("BlksprsTensor::randn", layout, options,
                 [](const Shape& shape, Options plain) { return Tensor::randn(shape, plain); });
}

int64_t BlksprsTensor::size(int dim) const { return shape()[axis_of("size", dim, shape())]; }

BlksprsTensor BlksprsTensor::to(Device device) const {
  return sparse_over(layout_, values_.to(device));
}

BlksprsTensor BlksprsTensor::to(DType dtype) const {
  return sparse_over(layout_, values_.to(dtype));
}

BlksprsTensor BlksprsTensor::detach() const { return sparse_over(layout_, values_.detach()); }

BlksprsTensor BlksprsTensor::reshape(const Shape& shape) const {
  return detail::Access::pair(layout_.reshape(shape), values_);
}

BlksprsTensor BlksprsTensor::flatten_batch() const {
  return reshape({impl_of(layout_).batch_count, size(-2), size(-1)});
}

BlksprsTensor& BlksprsTensor::set_requires_grad(bool wanted) & {
  return *this = sparse_over(layout_, values_.set_requires_grad(wanted));
}

BlksprsTensor BlksprsTensor::grad() const {
  const Tensor values = values_.grad();
  return values.defined() ? sparse_over(layout_, values) : BlksprsTensor();
}

void BlksprsTensor::set_grad(const BlksprsTensor& grad) {
  if (defined() && grad.defined()) check_layout("set_grad", "grad", grad, layout_);
  values_.set_grad(grad.values_);
}

void BlksprsTensor::backward() const {
  check_defined("backward", "the tensor", *this);
  if (shape().numel() != 1) {
    fail("backward", "expected a scalar or a gradient for it, got shape {} alone", shape());
  }
  backward(ones(layout_, options()));
}

void BlksprsTensor::backward(const BlksprsTensor& grad) const {
  check_defined("backward", "grad", grad);
  if (grad.layout() != layout_) fail("backward", "expected grad to have the tensor's layout");
  values_.backward(grad.values());
}

}  // namespace blksprs

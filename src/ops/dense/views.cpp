// Tensor's differentiable members: conversions and views.
#include <algorithm>

#include "autograd/node.hpp"
#include "blksprs/ops/reduction.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// The engine converts the gradient's type.
Tensor recorded_copy(std::string_view op, const Tensor& x, DType dtype) {
  const OpScope scope(op, x);
  return attach_gradient(copy_of(x, dtype), {x}, [](const Tensor& dy) { return Gradients{dy}; });
}

}  // namespace

Tensor Tensor::to(Device target) const {
  if (target == device()) return *this;
  const OpScope scope("to(Device)", *this);
  check_transfer("to(Device)", device(), target);
  return attach_gradient(copy_to(*this, target), {*this}, [source = device()](const Tensor& dy) {
    return Gradients{dy.to(source)};
  });
}

Tensor Tensor::to(DType target) const {
  return target == dtype() ? *this : recorded_copy("to(DType)", *this, target);
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }
Tensor Tensor::clone() const { return recorded_copy("clone", *this, dtype()); }

Tensor Tensor::reshape(const Shape& wanted) const {
  return attach_gradient(
      reshaped(*this, resolved(wanted, shape())), {*this},
      [source = shape()](const Tensor& dy) { return Gradients{reshaped(dy, source)}; });
}

Tensor Tensor::flatten(int first, int last) const {
  if (dim() == 0) return as_vector("flatten", *this, first).flatten(0, last);
  const int64_t* begin = shape().begin() + axis_of("flatten", first, shape());
  const int64_t* end = shape().begin() + axis_of("flatten", last, shape()) + 1;
  if (begin >= end) fail("flatten", "expected axis {} to come before axis {}", first, last);
  Shape flat(shape().begin(), begin);
  flat.push_back(Shape(begin, end).numel());
  return reshape(concatenated(flat, Shape(end, shape().end())));
}

Tensor Tensor::unsqueeze(int dim) const {
  const auto rank = static_cast<int>(shape().size());
  if (dim < -rank - 1 || dim > rank) {
    fail("unsqueeze", "dim {} is out of range for shape {}", dim, shape());
  }
  Shape wider = shape();
  wider.insert(wider.begin() + (dim < 0 ? dim + rank + 1 : dim), 1);
  return reshape(wider);
}

Tensor Tensor::squeeze(int dim) const {
  if (shape().empty()) return as_vector("squeeze", *this, dim).squeeze(0);
  const int axis = axis_of("squeeze", dim, shape());
  if (shape()[axis] != 1) return *this;
  Shape narrower = shape();
  narrower.erase(narrower.begin() + axis);
  return reshape(narrower);
}

Tensor Tensor::expand(const Shape& wanted) const {
  Shape target = wanted;
  for (size_t back = 1; back <= std::min(target.size(), shape().size()); ++back) {
    int64_t& extent = target[target.size() - back];
    if (extent == -1) extent = shape()[shape().size() - back];
  }
  check_extents("expand", target);
  if (!broadcasts_to(shape(), target)) fail("expand", "cannot expand {} to {}", shape(), wanted);
  return attach_gradient(
      strided_view(*this, target, broadcast_strides(shape(), strides(), target)), {*this},
      [source = shape()](const Tensor& dy) { return Gradients{sum_to_size(dy, source)}; });
}

Tensor Tensor::transpose(int first, int second) const {
  if (dim() == 0) return as_vector("transpose", *this, first).transpose(0, second).reshape({});
  const int a = axis_of("transpose", first, shape());
  const int b = axis_of("transpose", second, shape());
  return attach_gradient(transposed_view(*this, a, b), {*this},
                         [a, b](const Tensor& dy) { return Gradients{transposed_view(dy, a, b)}; });
}

Tensor Tensor::permute(const std::vector<int>& dims) const {
  if (dims.size() != shape().size()) {
    fail("permute", "expected one dim for each axis of {}, got {}", shape(), Shape(dims));
  }
  Shape new_shape;
  Shape new_strides;
  std::vector<int> inverse(dims.size(), -1);
  for (const int dim : dims) {
    const int axis = axis_of("permute", dim, shape());
    if (inverse[axis] >= 0) fail("permute", "expected each axis once, got {}", Shape(dims));
    inverse[axis] = static_cast<int>(new_shape.size());
    new_shape.push_back(shape()[axis]);
    new_strides.push_back(strides()[axis]);
  }
  return attach_gradient(strided_view(*this, new_shape, new_strides), {*this},
                         [inverse](const Tensor& dy) { return Gradients{dy.permute(inverse)}; });
}

Tensor Tensor::slice(int dim, int64_t begin, int64_t end) const {
  const int axis = axis_of("slice", dim, shape());
  const auto position = [extent = shape()[axis]](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
  };
  const int64_t first = position(begin);
  const int64_t count = std::max<int64_t>(position(end) - first, 0);
  Tensor part = attach_gradient(slice_view(*this, axis, first, count), {*this},
                                [](const Tensor& dy) { return Gradients{dy}; });
  if (part.requires_grad() && count < shape()[axis]) impl_of(part).node->window = {axis, first};
  return part;
}

Tensor Tensor::select(int dim, int64_t index) const {
  const int64_t extent = shape()[axis_of("select", dim, shape())];
  if (index < -extent || index >= extent) {
    fail("select", "index {} is out of range for dim {} of shape {}", index, dim, shape());
  }
  const int64_t first = index < 0 ? index + extent : index;
  return slice(dim, first, first + 1).squeeze(dim);
}

}  // namespace blksprs

#include "blksprs/ops/indexing.hpp"

#include "core/kernels/dense/indexing.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

void check_arguments(std::string_view op, const Tensor& x, const Tensor& index) {
  check_defined(op, "the source", x);
  check_integer(op, "the indices", index);
  check_device(op, "the indices", index, x.device());
}

/// `index` is [outer or 1, count, inner or 1], for x split at `axis`.
Tensor gather_along(const char* op, const Tensor& x, int axis, const Tensor& index,
                    const Shape& result) {
  const AxisSplit split = split_at(x.shape(), axis);
  const Tensor source = reshaped(x, {split.outer, split.extent, split.inner});
  return attach_gradient(
      reshaped(backend(x.device()).indexing.gather(op, source, index), result), {x},
      [split, shape = x.shape(), index = Saved(index)](const Tensor& dy) {
        const Tensor values = reshaped(dy, {split.outer, index.get().size(1), split.inner});
        const auto& kernels = backend(dy.device()).indexing;
        return Gradients{
            reshaped(kernels.scatter_add(nullptr, values, index.get(), split.extent), shape)};
      });
}

/// Replaces `axis` with all the axes of `index`.
Tensor select_along(const char* op, const Tensor& x, int axis, const Tensor& index) {
  const Shape before(x.shape().begin(), x.shape().begin() + axis);
  const Shape after(x.shape().begin() + axis + 1, x.shape().end());
  return gather_along(op, x, axis, reshaped(index, {1, index.numel(), 1}),
                      concatenated(concatenated(before, index.shape()), after));
}

}  // namespace

Tensor embedding(const Tensor& weight, const Tensor& ids) {
  const OpScope scope("embedding", weight, ids);
  check_arguments("embedding", weight, ids);
  if (weight.dim() != 2) {
    fail("embedding", "expected weight [count, width], got {}", weight.shape());
  }
  return select_along("embedding", weight, 0, ids);
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  const OpScope scope("index_select", x, index);
  check_arguments("index_select", x, index);
  if (index.dim() > 1) fail("index_select", "expected a vector of indices, got {}", index.shape());
  if (x.dim() == 0) {
    check_shape("index_select", "the indices", index.flatten(), {1});
    return index_select(as_vector("index_select", x, dim), 0, index).reshape({});
  }
  return select_along("index_select", x, axis_of("index_select", dim, x.shape()), index.flatten());
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const OpScope scope("gather", x, index);
  check_arguments("gather", x, index);
  if (x.dim() == 0) return gather(as_vector("gather", x, dim), 0, index);
  if (x.dim() == 1 && index.dim() == 0) return gather(x, dim, index.flatten()).reshape({});
  const int axis = axis_of("gather", dim, x.shape());
  Tensor source = x;
  for (int other = 0; other < x.dim(); ++other) {
    if (index.dim() != x.dim() || (other != axis && index.size(other) > x.size(other))) {
      fail("gather", "expected indices within {} on every axis but {}, got {}", x.shape(), dim,
           index.shape());
    }
    if (other != axis && index.size(other) < x.size(other)) {
      source = source.slice(other, 0, index.size(other));
    }
  }
  const AxisSplit split = split_at(index.shape(), axis);
  return gather_along("gather", source, axis,
                      reshaped(index, {split.outer, split.extent, split.inner}), index.shape());
}

Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  constexpr auto kOp = "index_add";
  const OpScope scope(kOp, x, index, source);
  check_arguments(kOp, x, index);
  if (index.dim() > 1) fail(kOp, "expected a vector of indices, got {}", index.shape());
  if (x.dtype() == DType::boolean) fail(kOp, "expected a numeric tensor, got boolean");
  if (x.dim() == 0) {
    check_shape(kOp, "source", source, {});
    return index_add(as_vector(kOp, x, dim), 0, index, source.flatten()).reshape({});
  }
  const int axis = axis_of(kOp, dim, x.shape());
  Shape shape = x.shape();
  shape[axis] = index.numel();
  check_shape(kOp, "source", source, shape);
  check_dtype(kOp, "source", source, x.dtype());
  check_device(kOp, "source", source, x.device());

  const AxisSplit split = split_at(shape, axis);
  const Tensor sums =
      backend(x.device())
          .indexing.scatter_add(kOp, reshaped(source, {split.outer, split.extent, split.inner}),
                                reshaped(index, {1, split.extent, 1}), x.size(axis));
  return attach_gradient(
      elementwise(kOp, ElementOp::add, x.dtype(), x.dtype(), {x, reshaped(sums, x.shape())}),
      {x, source}, [axis, index = Saved(index)](const Tensor& dy) {
        return Gradients{dy, index_select(dy, axis, index.get())};
      });
}

}  // namespace blksprs

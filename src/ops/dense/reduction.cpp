#include "blksprs/ops/reduction.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// Reduces the axes [first, last) to an extent of 1 each, in the compute type, unrecorded.
Tensor reduce(ReduceOp op, const Tensor& x, int first, int last) {
  const int64_t* extents = x.shape().begin();
  const Shape split{Shape(extents, extents + first).numel(),
                    Shape(extents + first, extents + last).numel(),
                    Shape(extents + last, x.shape().end()).numel()};
  Shape kept = x.shape();
  std::fill(kept.begin() + first, kept.begin() + last, 1);
  if (x.numel() == 0) return filled(kept, 0, compute_type(x.dtype()), x.device());
  return reshaped(backend(x.device()).reduction.reduce(op, reshaped(x, split)), kept);
}

/// The axes that a reduction removes, and the shape that it leaves.
struct Axes {
  int first;
  int last;
  Shape result;
};

Axes all_axes(std::string_view op, const Tensor& x) {
  check_defined(op, "x", x);
  return {0, x.dim(), {}};
}

Axes one_axis(std::string_view op, const Tensor& x, int dim, bool keepdim) {
  check_defined(op, "x", x);
  if (x.dim() == 0) {
    check_only_dim(op, dim);
    return all_axes(op, x);
  }
  const int axis = axis_of(op, dim, x.shape());
  Shape result = x.shape();
  result[axis] = 1;
  if (!keepdim) result.erase(result.begin() + axis);
  return {axis, axis + 1, result};
}

int64_t reduced_count(const Tensor& x, const Axes& axes) {
  return Shape(x.shape().begin() + axes.first, x.shape().begin() + axes.last).numel();
}

Tensor sum_over(const Tensor& x, const Axes& axes) {
  const OpScope scope("sum", x);
  const Tensor total = reduce(ReduceOp::sum, x, axes.first, axes.last);
  return attach_gradient(reshaped(contiguous_as(total, sum_type(x)), axes.result), {x},
                         [kept = total.shape(), source = x.shape()](const Tensor& dy) {
                           return Gradients{dy.reshape(kept).expand(source)};
                         });
}

Tensor mean_over(const Tensor& x, const Axes& axes) {
  const OpScope scope("mean", x);
  check_floating("mean", "x", x);
  // Dividing before rounding to x's type keeps an f16 mean finite when its sum is not.
  const int64_t count = reduced_count(x, axes);
  const Tensor total = reduce(ReduceOp::sum, x, axes.first, axes.last);
  const Tensor y = elementwise("mean", ElementOp::div, x.dtype(), x.dtype(), {total, count});
  return attach_gradient(reshaped(y, axes.result), {x},
                         [count, kept = total.shape(), source = x.shape()](const Tensor& dy) {
                           return Gradients{(dy / count).reshape(kept).expand(source)};
                         });
}

/// The extreme values, with the reduced axes kept.
Tensor extremes(std::string_view name, ReduceOp op, const Tensor& x, const Axes& axes) {
  if (reduced_count(x, axes) == 0) fail(name, "expected elements, got shape {}", x.shape());
  return contiguous_as(reduce(op, x, axes.first, axes.last), x.dtype());
}

Tensor reaches(const Tensor& x, const Tensor& extreme) { return (x == extreme) | isnan(x); }

Tensor extreme_over(std::string_view name, ReduceOp op, const Tensor& x, const Axes& axes) {
  const OpScope scope(name, x);
  const Tensor y = extremes(name, op, x, axes);
  return attach_gradient(
      reshaped(y, axes.result), {x}, [axes, x = Saved(x), y = Saved(y)](const Tensor& dy) {
        const Tensor winners = reaches(x.get(), y.get());
        const Tensor ties = reduce(ReduceOp::sum, winners, axes.first, axes.last);
        return Gradients{where(winners, dy.reshape(ties.shape()) / ties, 0)};
      });
}

Tensor first_extreme(std::string_view name, ReduceOp op, const Tensor& x, const Axes& axes) {
  const OpScope scope(name, x);
  if (x.dim() == 0) return filled({}, 0, DType::i64, x.device());
  const int64_t extent = x.size(axes.first);
  Shape along(x.shape().size(), 1);
  along[axes.first] = extent;
  const Tensor positions = Tensor::arange(extent, {DType::i64, x.device()}).reshape(along);
  const Tensor candidates = where(reaches(x, extremes(name, op, x, axes)), positions, extent);
  return reshaped(reduce(ReduceOp::min, candidates, axes.first, axes.last), axes.result);
}

}  // namespace

Tensor sum(const Tensor& x) { return sum_over(x, all_axes("sum", x)); }
Tensor mean(const Tensor& x) { return mean_over(x, all_axes("mean", x)); }
Tensor max(const Tensor& x) { return extreme_over("max", ReduceOp::max, x, all_axes("max", x)); }
Tensor min(const Tensor& x) { return extreme_over("min", ReduceOp::min, x, all_axes("min", x)); }

Tensor sum(const Tensor& x, int dim, bool keepdim) {
  return sum_over(x, one_axis("sum", x, dim, keepdim));
}

Tensor mean(const Tensor& x, int dim, bool keepdim) {
  return mean_over(x, one_axis("mean", x, dim, keepdim));
}

Tensor amax(const Tensor& x, int dim, bool keepdim) {
  return extreme_over("amax", ReduceOp::max, x, one_axis("amax", x, dim, keepdim));
}

Tensor amin(const Tensor& x, int dim, bool keepdim) {
  return extreme_over("amin", ReduceOp::min, x, one_axis("amin", x, dim, keepdim));
}

Tensor argmax(const Tensor& x, int dim, bool keepdim) {
  return first_extreme("argmax", ReduceOp::max, x, one_axis("argmax", x, dim, keepdim));
}

Tensor argmin(const Tensor& x, int dim, bool keepdim) {
  return first_extreme("argmin", ReduceOp::min, x, one_axis("argmin", x, dim, keepdim));
}

Tensor sum_to_size(const Tensor& x, const Shape& shape) {
  check_defined("sum_to_size", "x", x);
  if (x.shape() == shape) return x;
  if (!broadcasts_to(shape, x.shape())) {
    fail("sum_to_size", "expected a shape that broadcasts to {}, got {}", x.shape(), shape);
  }
  const OpScope scope("sum_to_size", x);
  const Shape target = with_rank(shape, x.shape().size());
  Tensor total = x;
  for (int first = 0, last = 0; first < x.dim(); first = ++last) {
    while (last < x.dim() && target[last] == 1) ++last;
    if (reduced_count(x, {first, last, {}}) != 1) total = reduce(ReduceOp::sum, total, first, last);
  }
  return attach_gradient(
      reshaped(contiguous_as(total, sum_type(x)), shape), {x},
      [source = x.shape()](const Tensor& dy) { return Gradients{dy.expand(source)}; });
}

}  // namespace blksprs

#include "blksprs/ops/reduction.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/kernels/dense/fusion.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "ops/dense/memory_order.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Shape with_kept_axes(Shape shape, int first, int last) {
  std::fill(shape.begin() + first, shape.begin() + last, 1);
  return shape;
}

/// Reduces the axes [first, last) to an extent of 1 each, unrecorded. `kernel` takes [outer,
/// extent, inner] to [outer, inner]. It gets the axes in their order in memory, so that x need not
/// be copied.
template <class Kernel>
Tensor reduce_by(const Tensor& x, int first, int last, Kernel kernel) {
  const int64_t* extents = x.shape().begin();
  const Shape split{Shape(extents, extents + first).numel(),
                    Shape(extents + first, extents + last).numel(),
                    Shape(extents + last, x.shape().end()).numel()};
  const bool is_view = x.is_contiguous() || reshaped_strides(x.shape(), x.strides(), split);
  if (!is_view && (last - first == 1 || last - first == x.dim())) {
    if (const MemoryOrder order(x); order.differs()) {
      const int axis = last - first == 1 ? order.place_of(first) : 0;
      return contiguous_of(
          order.undone(reduce_by(order.of(x.detach()), axis, axis + last - first, kernel)));
    }
  }
  return reshaped(kernel(reshaped(x, split)), with_kept_axes(x.shape(), first, last));
}

Tensor reduce(ReduceOp op, const Tensor& x, int first, int last, DType result) {
  if (x.numel() == 0) return filled(with_kept_axes(x.shape(), first, last), 0, result, x.device());
  return reduce_by(x, first, last, [&](const Tensor& stack) {
    return backend(x.device()).reduction.reduce(op, stack, result);
  });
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
  return attach_gradient(
      reshaped(reduce(ReduceOp::sum, x, axes.first, axes.last, sum_type(x.dtype())), axes.result),
      {x},
      [kept = with_kept_axes(x.shape(), axes.first, axes.last), source = x.shape()](
          const Tensor& dy) { return Gradients{dy.reshape(kept).expand(source)}; });
}

Tensor mean_over(const Tensor& x, const Axes& axes) {
  const OpScope scope("mean", x);
  check_floating("mean", "x", x);
  Tensor y = x.numel() == 0 ? filled(axes.result, NAN, x.dtype(), x.device())
                            : reshaped(reduce_by(x, axes.first, axes.last,
                                                 [&](const Tensor& stack) {
                                                   return backend(x.device()).reduction.mean(stack);
                                                 }),
                                       axes.result);
  return attach_gradient(
      std::move(y), {x},
      [count = reduced_count(x, axes), kept = with_kept_axes(x.shape(), axes.first, axes.last),
       source = x.shape()](const Tensor& dy) {
        return Gradients{(dy / count).reshape(kept).expand(source)};
      });
}

void check_has_elements(std::string_view op, const Tensor& x, const Axes& axes) {
  if (reduced_count(x, axes) == 0) fail(op, "expected elements, got shape {}", x.shape());
}

Tensor reaches(const Tensor& x, const Tensor& extreme) { return (x == extreme) | isnan(x); }

Tensor extreme_over(std::string_view name, ReduceOp op, const Tensor& x, const Axes& axes) {
  const OpScope scope(name, x);
  check_has_elements(name, x, axes);
  const Tensor y = reduce(op, x, axes.first, axes.last, x.dtype());
  return attach_gradient(
      reshaped(y, axes.result), {x}, [axes, x = Saved(x), y = Saved(y)](const Tensor& dy) {
        const Tensor winners = reaches(x.get(), y.get());
        const Tensor ties = reduce(ReduceOp::sum, winners, axes.first, axes.last, DType::i64);
        return Gradients{where(winners, dy.reshape(ties.shape()) / ties, 0)};
      });
}

/// It compares the places as numbers of the type kPlace.
template <ValueKind kKind, DType kPlace, Expr (*kExtreme)(const Expr&, int, bool)>
const BuiltInFusion& first_place() {
  static const BuiltInFusion fusion({kKind}, [](const auto& in) {
    const Expr reaches = (in[0] == kExtreme(in[0], -1, true)) | isnan(in[0]);
    return std::vector{
        amin(where(reaches, variable(Variable::column).to(kPlace), INT64_MAX), -1, true)};
  });
  return fusion;
}

template <Expr (*kExtreme)(const Expr&, int, bool)>
Tensor first_extreme(std::string_view name, const Tensor& x, const Axes& axes) {
  const OpScope scope(name, x);
  check_has_elements(name, x, axes);
  const bool fits_f32 =
      reduced_count(x, axes) <= 1 << 24;  // which takes a GPU half the instructions
  const auto& fusion = !is_floating(x.dtype())
                           ? first_place<ValueKind::integer, DType::i64, kExtreme>()
                       : fits_f32 ? first_place<ValueKind::floating, DType::f32, kExtreme>()
                                  : first_place<ValueKind::floating, DType::i64, kExtreme>();
  const auto kernel = [&](const Tensor& stack) {
    Tensor places = allocate({stack.size(0), stack.size(2), 1}, DType::i64, x.device());
    if (places.numel() > 0) fusion({transposed_view(stack, 1, 2)}, {places});
    return places;
  };
  return reshaped(reduce_by(x, axes.first, axes.last, kernel), axes.result);
}

/// `f` fused over the rows along those axes, which it reduces.
template <class F>
Tensor fused_over(std::string_view op, const Tensor& x, const Axes& axes, F f) {
  const OpScope scope(op, x);
  check_floating(op, "x", x);
  if (axes.last - axes.first != 1)
    return fuse(f, MemoryOrder(x).of(x).flatten()).reshape(axes.result);
  return fuse(f, x.transpose(axes.first, -1))
      .transpose(axes.first, -1)
      .contiguous()
      .reshape(axes.result);
}

Tensor variance(const Tensor& x, const Axes& axes, double correction) {
  check_non_negative("var", "correction", correction);
  const double count = std::max(static_cast<double>(reduced_count(x, axes)) - correction, 0.0);
  return fused_over("var", x, axes, [count](const Expr& row) {
    const Expr distance = row - mean(row, -1, true).detach();  // the distances sum to zero
    return sum(distance * distance, -1, true) / count;
  });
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
  return first_extreme<amax>("argmax", x, one_axis("argmax", x, dim, keepdim));
}

Tensor argmin(const Tensor& x, int dim, bool keepdim) {
  return first_extreme<amin>("argmin", x, one_axis("argmin", x, dim, keepdim));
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
    if (reduced_count(x, {first, last, {}}) != 1) {
      const bool is_last = with_kept_axes(total.shape(), first, last) == target;
      total = reduce(ReduceOp::sum, total, first, last,
                     is_last ? sum_type(x.dtype()) : compute_type(x.dtype()));
    }
  }
  return attach_gradient(
      reshaped(contiguous_as(total, sum_type(x.dtype())), shape), {x},
      [source = x.shape()](const Tensor& dy) { return Gradients{dy.expand(source)}; });
}

template <class>
Tensor logsumexp(const Tensor& x, int dim, bool keepdim) {
  const Axes axes = one_axis("logsumexp", x, dim, keepdim);
  if (x.numel() == 0 && is_floating(x.dtype())) return sum(x, dim, keepdim) - INFINITY;
  return fused_over("logsumexp", x, axes, [](const Expr& row) {
    const Expr highest = amax(row, -1, true).detach();
    const Expr shift = where(abs(highest) == INFINITY, 0, highest);
    const Expr total = sum(exp(row - shift), -1, true);
    const Expr is_empty = highest == -INFINITY;
    return where(is_empty, highest, log(where(is_empty, 1, total)) + shift);
  });
}
template BLKSPRS_EXPORTED Tensor logsumexp(const Tensor&, int, bool);

template <class>
Tensor var(const Tensor& x, int dim, bool keepdim, double correction) {
  return variance(x, one_axis("var", x, dim, keepdim), correction);
}
template BLKSPRS_EXPORTED Tensor var(const Tensor&, int, bool, double);

template <class>
Tensor var(const Tensor& x) {
  return variance(x, all_axes("var", x), 1);
}
template BLKSPRS_EXPORTED Tensor var(const Tensor&);

}  // namespace blksprs

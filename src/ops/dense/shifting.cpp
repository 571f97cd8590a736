#include "blksprs/ops/shifting.hpp"

#include "blksprs/ops/joining.hpp"
#include "core/kernels/dense/fusion.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// Keeps the elements for which sign × (column - row) is at most `bound`.
template <ValueKind kKind>
Tensor triangle(const Tensor& x, int sign, int64_t bound) {
  constexpr ValueKind kInteger = ValueKind::integer;
  static const BuiltInFusion keep({kKind, kInteger, kInteger, kInteger}, [](const auto& in) {
    const Expr edge = in[1] + in[2] * in[3];
    const Expr column = variable(Variable::column);
    return std::vector{where(where(in[2] > 0, column <= edge, column >= edge), in[0], 0)};
  });
  Tensor y = allocate_like(x);
  if (y.numel() > 0) keep({x, counted(x.size(-2), x.device()).unsqueeze(1), sign, bound}, {y});
  return attach_gradient(std::move(y), {x}, [=](const Tensor& dy) {
    return Gradients{triangle<kKind>(dy, sign, bound)};
  });
}

Tensor triangle(std::string_view op, const Tensor& x, int sign, int64_t bound) {
  const OpScope scope(op, x);
  check_min_rank(op, "x", x, 2);
  return is_floating(x.dtype()) ? triangle<ValueKind::floating>(x, sign, bound)
                                : triangle<ValueKind::integer>(x, sign, bound);
}

constexpr int64_t kBeyondAny = int64_t{1} << 61;

}  // namespace

template <class>
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, double value) {
  constexpr auto kOp = "pad";
  const OpScope scope(kOp, x);
  check_defined(kOp, "x", x);
  check_representable(kOp, value, x.dtype());
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.dim())
    fail(kOp, "expected a pair of amounts for some of the axes of {}, got {} numbers", x.shape(),
         amounts.size());
  Tensor kept = x;
  Shape shape = x.shape();
  Shape starts(shape.size(), 0);
  for (size_t n = 0; n < amounts.size(); n += 2) {
    const int axis = x.dim() - 1 - static_cast<int>(n / 2);
    const int64_t before = std::clamp(amounts[n], -kBeyondAny, kBeyondAny);
    const int64_t after = std::clamp(amounts[n + 1], -kBeyondAny, kBeyondAny);
    const int64_t begin = std::max<int64_t>(-before, 0);
    const int64_t end = shape[axis] + std::min<int64_t>(after, 0);
    if (begin > end)
      fail(kOp, "cannot cut {} and {} off an axis of {}", amounts[n], amounts[n + 1], shape[axis]);
    kept = kept.slice(axis, begin, end);
    starts[axis] = before + begin;
    shape[axis] += before + after;
  }
  const auto inside = [starts, extents = kept.shape()](Tensor all) {
    for (int axis = 0; axis < all.dim(); ++axis)
      all = slice_view(all, axis, starts[axis], extents[axis]);
    return all;
  };
  Tensor padded = filled(shape, value, x.dtype(), x.device());
  copy_into(inside(padded), kept);
  return attach_gradient(std::move(padded), {kept},
                         [inside](const Tensor& dy) { return Gradients{inside(dy)}; });
}
template BLKSPRS_EXPORTED Tensor pad(const Tensor&, const std::vector<int64_t>&, double);

template <class>
Tensor roll(const Tensor& x, int64_t shift, int dim) {
  const OpScope scope("roll", x);
  check_defined("roll", "x", x);
  if (x.dim() == 0) return as_vector("roll", x, dim).reshape({}).clone();
  const int64_t extent = x.shape()[axis_of("roll", dim, x.shape())];
  const int64_t wrapped = floored_remainder(shift, extent);
  const std::vector<Tensor> parts = split_with_sizes(x, {extent - wrapped, wrapped}, dim);
  return cat({parts[1], parts[0]}, dim);
}
template BLKSPRS_EXPORTED Tensor roll(const Tensor&, int64_t, int);

template <class>
Tensor flip(const Tensor& x, int dim) {
  const OpScope scope("flip", x);
  check_defined("flip", "x", x);
  if (x.dim() == 0) return as_vector("flip", x, dim).reshape({}).clone();
  const int axis = axis_of("flip", dim, x.shape());
  // The elementwise kernels take a negative stride, though no tensor of a user's has one.
  Shape strides = x.strides();
  const int64_t last = x.numel() == 0 ? 0 : (x.size(axis) - 1) * strides[axis];
  strides[axis] = -strides[axis];
  return attach_gradient(copy_of(strided_view(x, x.shape(), strides, last), x.dtype()), {x},
                         [dim](const Tensor& dy) { return Gradients{flip(dy, dim)}; });
}
template BLKSPRS_EXPORTED Tensor flip(const Tensor&, int);

template <class>
Tensor tril(const Tensor& x, int64_t diagonal) {
  return triangle("tril", x, 1, std::clamp(diagonal, -kBeyondAny, kBeyondAny));
}
template BLKSPRS_EXPORTED Tensor tril(const Tensor&, int64_t);

template <class>
Tensor triu(const Tensor& x, int64_t diagonal) {
  return triangle("triu", x, -1, -std::clamp(diagonal, -kBeyondAny, kBeyondAny));
}
template BLKSPRS_EXPORTED Tensor triu(const Tensor&, int64_t);

}  // namespace blksprs

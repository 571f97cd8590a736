#include "blksprs/ops/sorting.hpp"

#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "core/kernels/dense/sorting.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// The first `count` positions that sort x along `axis`.
Tensor first_positions(const Tensor& x, int axis, bool descending, int64_t count) {
  if (count == 1 && descending) return argmax(x, axis, true);
  const Tensor last = transposed_view(x, axis, x.dim() - 1);
  const Shape shape = concatenated(leading(last.shape(), 1), {count});
  const Tensor order =
      shape.numel() == 0
          ? allocate(shape, DType::i64, x.device())
          : reshaped(backend(x.device()).sorting.argsort(as_rows(last), descending, count), shape);
  return contiguous_of(transposed_view(order, axis, x.dim() - 1));
}

Tensor running_sums(const Tensor& x, int axis, bool from_end) {
  if (x.numel() == 0) return allocate(x.shape(), sum_type(x.dtype()), x.device());
  return reshaped(backend(x.device()).sorting.cumsum(stacked_at(x, axis), from_end), x.shape());
}

}  // namespace

Tensor argsort(const Tensor& x, int dim, bool descending) {
  const OpScope scope("argsort", x);
  check_defined("argsort", "x", x);
  if (x.dim() == 0) return argsort(as_vector("argsort", x, dim)).reshape({});
  return first_positions(x, axis_of("argsort", dim, x.shape()), descending, x.size(dim));
}

TopK topk(const Tensor& x, int64_t k, int dim, bool largest) {
  const OpScope scope("topk", x);
  check_defined("topk", "x", x);
  if (x.dim() == 0) {
    const TopK top = topk(as_vector("topk", x, dim), k);
    return k == 0 ? top : TopK{top.values.reshape({}), top.indices.reshape({})};
  }
  const int64_t extent = x.shape()[axis_of("topk", dim, x.shape())];
  if (k < 0 || k > extent) fail("topk", "expected k from 0 to {}, got {}", extent, k);
  const Tensor indices = first_positions(x, axis_of("topk", dim, x.shape()), largest, k);
  return {gather(x, dim, indices), indices};
}

template <class>
TopK sort(const Tensor& x, int dim, bool descending) {
  const OpScope scope("sort", x);
  check_defined("sort", "x", x);
  const Tensor indices = argsort(x, dim, descending);
  return {gather(x, dim, indices), indices};
}
template BLKSPRS_EXPORTED TopK sort(const Tensor&, int, bool);

Tensor cumsum(const Tensor& x, int dim) {
  const OpScope scope("cumsum", x);
  check_defined("cumsum", "x", x);
  if (x.dim() == 0) return cumsum(as_vector("cumsum", x, dim)).reshape({});
  const int axis = axis_of("cumsum", dim, x.shape());
  return attach_gradient(running_sums(x, axis, false), {x}, [axis](const Tensor& dy) {
    return Gradients{running_sums(dy, axis, true)};
  });
}

Tensor bincount(const Tensor& x, int64_t min_length) {
  const OpScope scope("bincount", x);
  check_integer("bincount", "x", x);
  if (x.dim() != 1 || min_length < 0) {
    fail("bincount", "expected a vector and a min_length of 0 or more, got {} and {}", x.shape(),
         min_length);
  }
  const auto [lowest, highest] = integer_range(x).value_or(std::pair<int64_t, int64_t>(0, -1));
  if (lowest < 0 || highest == INT64_MAX) {
    fail("bincount", "expected values that can be counted from 0, got {} to {}", lowest, highest);
  }
  return backend(x.device()).indexing.count(x, std::max(highest + 1, min_length));
}

}  // namespace blksprs

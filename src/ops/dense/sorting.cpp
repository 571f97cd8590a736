#include "blksprs/ops/sorting.hpp"

#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/sorting.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// `kernel` on the rows along `axis`, unrecorded; its result has type `dtype`.
template <class Kernel>
Tensor along(const Tensor& x, int axis, DType dtype, Kernel kernel) {
  if (x.numel() == 0) return allocate(x.shape(), dtype, x.device());
  const Tensor last = transposed_view(x, axis, x.dim() - 1);
  const Tensor rows = kernel(backend(x.device()).sorting, as_rows(last));
  return contiguous_as(transposed_view(reshaped(rows, last.shape()), axis, x.dim() - 1), dtype);
}

Tensor running_sums(const Tensor& x, int axis, bool from_end) {
  return along(x, axis, sum_type(x), [=](const SortingKernels& kernels, const Tensor& rows) {
    return kernels.cumsum(rows, from_end);
  });
}

}  // namespace

Tensor argsort(const Tensor& x, int dim, bool descending) {
  const OpScope scope("argsort", x);
  check_defined("argsort", "x", x);
  if (x.dim() == 0) return argsort(as_vector("argsort", x, dim)).reshape({});
  return along(x, axis_of("argsort", dim, x.shape()), DType::i64,
               [=](const SortingKernels& kernels, const Tensor& rows) {
                 return kernels.argsort(rows, descending);
               });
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
  const Tensor indices = argsort(x, dim, largest).slice(dim, 0, k).contiguous();
  return {gather(x, dim, indices), indices};
}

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
  const Options options{DType::i64, x.device()};
  return index_add(Tensor::zeros({std::max(highest + 1, min_length)}, options), 0, x,
                   Tensor::ones(x.shape(), options));
}

}  // namespace blksprs

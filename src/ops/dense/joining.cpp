#include "blksprs/ops/joining.hpp"

#include "core/kernels/dense/indexing.hpp"
#include "core/runtime/host_memory.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// Calls `make`, which needs a handle for each of `count` pieces. Each is small, so too many are
/// refused beforehand.
template <class Make>
auto with_pieces(std::string_view op, int64_t count, Make make) {
  constexpr int64_t kAlwaysFit = 1024;
  if (count <= kAlwaysFit) return make();
  const std::string wanted = formatted("{} pieces", count);
  if (!has_spare_host_memory(std::min<size_t>(count, size_t{1} << 48) * sizeof(detail::TensorImpl)))
    fail_host_memory(op, wanted);
  return in_host_memory(op, wanted, make);
}

/// One node for all pieces, so that backward writes each gradient once, or not at all if an op has
/// left them side by side.
std::vector<Tensor> cut(const Tensor& x, int axis, const std::vector<int64_t>& extents) {
  return attach_gradient(split_view(x, axis, extents), {x}, [axis](const Gradients& dpieces) {
    const Tensor whole = joined_view(dpieces, axis);
    return Gradients{whole.defined() ? whole : cat(dpieces, axis)};
  });
}

std::vector<Tensor> cut_evenly(const Tensor& x, int axis, int64_t piece_extent) {
  std::vector<int64_t> extents;
  for (int64_t left = x.size(axis); left > 0; left -= piece_extent) {
    extents.push_back(std::min(left, piece_extent));
  }
  return cut(x, axis, extents);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int dim) {
  const OpScope scope("cat", tensors);
  if (tensors.empty()) fail("cat", "expected at least one tensor, got none");
  check_defined("cat", "the first tensor", tensors[0]);
  const int axis = axis_of("cat", dim, tensors[0].shape());
  Shape shape = tensors[0].shape();
  DType dtype = tensors[0].dtype();
  std::vector<int64_t> extents;
  int64_t total = 0;
  for (const Tensor& tensor : tensors) {
    check_device("cat", "every tensor", tensor, tensors[0].device());
    if (tensor.dim() > axis) shape[axis] = tensor.shape()[axis];
    if (tensor.shape() != shape) {
      fail("cat", "expected shapes that differ only in dim {}, got {} and {}", dim,
           tensors[0].shape(), tensor.shape());
    }
    dtype = promote(dtype, tensor.dtype());
    total += extents.emplace_back(shape[axis]);
  }
  shape[axis] = total;

  Tensor joined = allocate(shape, dtype, tensors[0].device());
  backend(joined.device()).indexing.join(tensors, axis, joined);
  return attach_gradient(std::move(joined), tensors, [axis, extents](const Tensor& dy) {
    return with_pieces("cat", std::ssize(extents), [&] { return split_view(dy, axis, extents); });
  });
}

Tensor stack(const std::vector<Tensor>& tensors, int dim) {
  const OpScope scope("stack", tensors);
  if (tensors.empty()) fail("stack", "expected at least one tensor, got none");
  check_defined("stack", "the first tensor", tensors[0]);
  return with_pieces("stack", std::ssize(tensors), [&] {
    std::vector<Tensor> layers;
    for (const Tensor& tensor : tensors) {
      check_shape("stack", "every tensor", tensor, tensors[0].shape());
      layers.push_back(tensor.unsqueeze(dim));
    }
    return cat(layers, dim);
  });
}

std::vector<Tensor> chunk(const Tensor& x, int64_t count, int dim) {
  check_defined("chunk", "x", x);
  check_positive("chunk", "count", count);
  const int axis = axis_of("chunk", dim, x.shape());
  if (x.size(axis) == 0) return with_pieces("chunk", count, [&] { return std::vector(count, x); });
  return with_pieces("chunk", std::min(count, x.size(axis)),
                     [&] { return cut_evenly(x, axis, (x.size(axis) - 1) / count + 1); });
}

std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int dim) {
  constexpr auto kOp = "split_with_sizes";
  check_defined(kOp, "x", x);
  const int axis = axis_of(kOp, dim, x.shape());
  int64_t left = x.size(axis);
  for (const int64_t size : sizes) {
    if (size < 0 || size > left)
      fail(kOp, "expected sizes that add up to {}, got {} with {} left", x.size(axis), size, left);
    left -= size;
  }
  if (left > 0)
    fail(kOp, "expected sizes that add up to {}, got {}", x.size(axis), x.size(axis) - left);
  return with_pieces(kOp, std::ssize(sizes), [&] { return cut(x, axis, sizes); });
}

std::vector<Tensor> unbind(const Tensor& x, int dim) {
  check_defined("unbind", "x", x);
  const int axis = axis_of("unbind", dim, x.shape());
  return with_pieces("unbind", x.size(axis), [&] {
    std::vector<Tensor> pieces = cut_evenly(x, axis, 1);
    for (Tensor& piece : pieces) piece = piece.squeeze(axis);
    return pieces;
  });
}

}  // namespace blksprs

// What a Tensor handle points to, and making tensors without touching the graph.
#pragma once

#include <memory>
#include <span>

#include "blksprs/tensor.hpp"
#include "core/tensor/storage.hpp"

namespace blksprs {

struct Node;

struct detail::TensorImpl {
  TensorImpl(std::shared_ptr<Storage> memory, int64_t first_byte, const Shape& extents,
             const Shape& steps, DType type, Device place)
      : storage(std::move(memory)),
        data(storage->data + first_byte),
        shape(extents),
        strides(steps),
        dtype(type),
        device(place) {}

  std::shared_ptr<Storage> storage;
  std::byte* data;
  Shape shape;
  Shape strides;
  DType dtype;
  Device device;
  /// Where its gradient goes: result `slot` of `node`. Null if it needs none.
  std::shared_ptr<Node> node;
  int slot = 0;
};

/// Throws if the tensor is undefined.
detail::TensorImpl& impl_of(const Tensor& tensor);

/// Of its elements, whatever its strides.
inline size_t bytes_of(const Tensor& x) { return x.numel() * element_size(x.dtype()); }

/// A tensor as the value of a Cache.
struct CachedTensor {
  Tensor tensor;

  size_t bytes() const { return bytes_of(tensor); }
};

/// An uninitialised contiguous tensor.
Tensor allocate(const Shape& shape, DType dtype, Device device);
inline Tensor allocate_like(const Tensor& x) { return allocate(x.shape(), x.dtype(), x.device()); }

/// A tensor over `storage`, from its first byte.
Tensor tensor_over(std::shared_ptr<Storage> storage, const Shape& shape, const Shape& strides,
                   DType dtype, Device device);

// Views of x's memory, outside any graph. Arguments are trusted; `offset` counts elements.
Tensor strided_view(const Tensor& x, const Shape& shape, const Shape& strides, int64_t offset = 0);
Tensor slice_view(const Tensor& x, int axis, int64_t begin, int64_t count);
Tensor transposed_view(const Tensor& x, int first, int second);
/// Consecutive slices.
std::vector<Tensor> split_view(const Tensor& x, int axis, const std::vector<int64_t>& extents);
/// The view of which `pieces` are consecutive slices; undefined if there is none.
Tensor joined_view(std::span<const Tensor> pieces, int axis);

/// Whether nothing else can see x's memory, so that it may be overwritten or handed on.
bool is_sole_owner(const Tensor& x);

}  // namespace blksprs

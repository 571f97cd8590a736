#pragma once

#include <iosfwd>
#include <utility>

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_tensors Block-sparse tensors
/// A block-sparse tensor cuts its last two axes into a grid of square blocks, and stores only some
/// of them. Its *layout* says which. A *block row* is one row of the grid.
/// @{

/// A block-sparse tensor, made of a Layout and the values of its blocks. Absent blocks count as
/// zeros. Where a block reaches beyond the shape, the part outside is *padding* and is zero, in
/// gradients too. Copies are handles to the same tensor.
class BlksprsTensor {
 public:
  /// Makes an undefined tensor, which stands for "none".
  BlksprsTensor() = default;
  /// Joins a layout and its `values`, [block_count, block_size, block_size]. Gradients flow back to
  /// the values. Their memory is shared, unless blocks reach beyond the shape: then a copy with
  /// zero padding is made.
  BlksprsTensor(Layout layout, const Tensor& values);
  /// Makes another handle to the same tensor.
  BlksprsTensor(const BlksprsTensor&) = default;
  /// Takes over a handle, and leaves it undefined.
  BlksprsTensor(BlksprsTensor&&) noexcept = default;
  /// Frees the memory if no other tensor uses it.
  ~BlksprsTensor() = default;

  /// Points a named handle to another tensor. No element changes.
  BlksprsTensor& operator=(const BlksprsTensor&) & = default;
  /// Points a named handle to another tensor, and leaves that handle undefined.
  BlksprsTensor& operator=(BlksprsTensor&&) & noexcept = default;
  /// Writes through a temporary handle, as Tensor does in `p.grad() = g`. The layouts must be
  /// equal.
  BlksprsTensor operator=(const BlksprsTensor& source) &&;  // NOLINT(*-assign-operator)

  /// Makes a tensor with zeros in the layout's blocks.
  static BlksprsTensor zeros(const Layout& layout, Options options = {});
  /// Makes a tensor with ones in the layout's blocks.
  static BlksprsTensor ones(const Layout& layout, Options options = {});
  /// Makes a tensor with standard normal values in the layout's blocks.
  static BlksprsTensor randn(const Layout& layout, Options options = {});

  /// Whether this is a tensor at all; a default-constructed one is not.
  bool defined() const { return values_.defined(); }
  /// The layout, which says which blocks are stored.
  const Layout& layout() const& { return layout_; }
  /// The layout, as a handle that outlives a temporary tensor.
  Layout layout() const&& { return layout_; }
  /// The stored blocks, ordered by batch entry, then row, then column. Gradients flow back through
  /// them. If you write to them in place, keep the padding zero.
  Tensor values() const { return values_; }

  /// The shape that the tensor would have if it were dense.
  const Shape& shape() const& { return layout_.shape(); }
  /// The shape, as a copy that outlives a temporary tensor.
  Shape shape() const&& { return layout_.shape(); }
  /// The number of axes.
  int dim() const { return static_cast<int>(shape().size()); }
  /// The extent of one axis, in elements. A negative `dim` counts from the end.
  int64_t size(int dim) const;
  /// The type of the elements.
  DType dtype() const { return values_.dtype(); }
  /// The device that holds the values.
  Device device() const { return values_.device(); }
  /// The type and device, for making a tensor like this one.
  Options options() const { return values_.options(); }
  /// The same tensor with its values on `device`.
  [[nodiscard]] BlksprsTensor to(Device device) const;
  /// The same tensor with its values converted to `dtype`.
  [[nodiscard]] BlksprsTensor to(DType dtype) const;
  /// The same memory, with no gradient flowing through it.
  [[nodiscard]] BlksprsTensor detach() const;
  /// Rearranges the batch axes, without a copy. The last two extents must stay.
  BlksprsTensor reshape(const Shape& shape) const;
  /// Reshapes the tensor to have exactly one batch axis.
  BlksprsTensor flatten_batch() const;
  /// Whether gradients flow to or through this tensor.
  bool requires_grad() const { return values_.requires_grad(); }
  /// Makes this tensor a leaf, which collects its gradient in `grad()`. With false it stops
  /// collecting.
  BlksprsTensor& set_requires_grad(bool wanted = true) &;
  /// Makes a temporary tensor a leaf, and returns it.
  BlksprsTensor set_requires_grad(bool wanted = true) && { return set_requires_grad(wanted); }
  /// The collected gradient, on this tensor's layout. It is undefined until a backward pass reaches
  /// the tensor.
  BlksprsTensor grad() const;
  /// Sets the collected gradient as `Tensor::set_grad` does. `grad` must have this tensor's layout.
  void set_grad(const BlksprsTensor& grad);
  /// Drops the collected gradient.
  void zero_grad() { values_.zero_grad(); }
  /// Runs the backward pass from this one-element tensor, as `Tensor::backward` does.
  void backward() const;
  /// Runs backward from a tensor of any shape. `grad` is its gradient, and must have its layout.
  void backward(const BlksprsTensor& grad) const;

  /// Calls `zeros` with only a Device or a DType as its options.
  static BlksprsTensor zeros(const Layout& layout, detail::SingleOption auto option) {
    return zeros(layout, detail::as_options(option));
  }
  /// Calls `ones` with only a Device or a DType as its options.
  static BlksprsTensor ones(const Layout& layout, detail::SingleOption auto option) {
    return ones(layout, detail::as_options(option));
  }
  /// Calls `randn` with only a Device or a DType as its options.
  static BlksprsTensor randn(const Layout& layout, detail::SingleOption auto option) {
    return randn(layout, detail::as_options(option));
  }

 private:
  friend struct detail::Access;
  Layout layout_;
  Tensor values_;
};

/// Prints the layout and the values.
std::ostream& operator<<(std::ostream& out, const BlksprsTensor& tensor);

/// Holds a Tensor or a BlksprsTensor, for arguments and lists that take either.
class AnyTensor {
 public:
  /// Holds no tensor.
  AnyTensor() = default;
  /// Holds a dense tensor.
  AnyTensor(Tensor dense) : dense_(std::move(dense)) {}
  /// Holds a block-sparse tensor.
  AnyTensor(BlksprsTensor sparse) : sparse_(std::move(sparse)) {}

  /// Whether it holds a tensor of either kind.
  bool defined() const { return dense_.defined() || sparse_.defined(); }
  /// Whether it holds a BlksprsTensor.
  bool is_sparse() const { return sparse_.defined(); }
  /// The dense tensor, which is undefined if it holds a sparse one.
  Tensor dense() const { return dense_; }
  /// The sparse tensor, which is undefined if it holds a dense one.
  BlksprsTensor sparse() const { return sparse_; }
  /// The shape of the tensor that it holds.
  Shape shape() const { return is_sparse() ? sparse_.shape() : dense_.shape(); }
  /// The element type of the tensor that it holds.
  DType dtype() const { return is_sparse() ? sparse_.dtype() : dense_.dtype(); }
  /// The device of the tensor that it holds.
  Device device() const { return is_sparse() ? sparse_.device() : dense_.device(); }
  /// The dense tensor, or the sparse one's values.
  Tensor values() const { return is_sparse() ? sparse_.values() : dense_; }

 private:
  Tensor dense_;
  BlksprsTensor sparse_;
};

namespace detail {

/// What `any` holds, as a T.
template <class T>
T held_as(const AnyTensor& any) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return any.dense();
  } else if constexpr (std::is_same_v<T, BlksprsTensor>) {
    return any.sparse();
  } else {
    return any;
  }
}

}  // namespace detail

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

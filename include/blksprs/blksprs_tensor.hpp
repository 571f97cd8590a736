#pragma once

#include <iosfwd>
#include <utility>

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// A block-sparse tensor: a Layout and the values of its blocks. Absent blocks are zeros, and so is
/// the padding of blocks that overhang the shape, in gradients too. Copies are handles.
class BlksprsTensor {
 public:
  BlksprsTensor() = default;
  /// `values` is [block_count, block_size, block_size]; gradients flow back to it. Its memory is
  /// shared, unless blocks overhang the shape: then a copy with zero padding is made.
  BlksprsTensor(Layout layout, const Tensor& values);

  /// Zeros, ones or standard normal values in the stored entries.
  static BlksprsTensor zeros(const Layout& layout, Options options = {});
  static BlksprsTensor ones(const Layout& layout, Options options = {});
  static BlksprsTensor randn(const Layout& layout, Options options = {});

  /// False for a default-constructed one.
  bool defined() const { return values_.defined(); }
  /// Which blocks are stored.
  const Layout& layout() const& { return layout_; }
  Layout layout() const&& { return layout_; }
  /// The blocks in storage order; gradients flow back through them. If you write to them in place,
  /// keep the padding zero.
  Tensor values() const { return values_; }

  // These mean what they mean for a Tensor; gradients are sparse, on the same layout.
  const Shape& shape() const& { return layout_.shape(); }
  Shape shape() const&& { return layout_.shape(); }
  int dim() const { return static_cast<int>(shape().size()); }
  int64_t size(int dim) const;
  DType dtype() const { return values_.dtype(); }
  Device device() const { return values_.device(); }
  Options options() const { return values_.options(); }
  BlksprsTensor to(Device device) const;
  BlksprsTensor to(DType dtype) const;
  BlksprsTensor detach() const;
  /// Rearranges the batch axes, without a copy; the last two extents stay.
  BlksprsTensor reshape(const Shape& shape) const;
  /// With exactly one batch axis.
  BlksprsTensor flatten_batch() const;
  // As for a Tensor.
  bool requires_grad() const { return values_.requires_grad(); }
  BlksprsTensor& set_requires_grad(bool wanted = true) &;
  BlksprsTensor set_requires_grad(bool wanted = true) && { return set_requires_grad(wanted); }
  BlksprsTensor grad() const;
  void zero_grad() { values_.zero_grad(); }
  void backward() const;
  void backward(const BlksprsTensor& grad) const;

  // The factories above, with a Device or a DType in place of Options.
  static BlksprsTensor zeros(const Layout& layout, detail::SingleOption auto option) {
    return zeros(layout, detail::as_options(option));
  }
  static BlksprsTensor ones(const Layout& layout, detail::SingleOption auto option) {
    return ones(layout, detail::as_options(option));
  }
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

/// A Tensor or a BlksprsTensor, for lists that mix the two.
class AnyTensor {
 public:
  AnyTensor() = default;
  AnyTensor(Tensor dense) : dense_(std::move(dense)) {}
  AnyTensor(BlksprsTensor sparse) : sparse_(std::move(sparse)) {}

  /// Whether it holds a tensor of either kind.
  bool defined() const { return dense_.defined() || sparse_.defined(); }
  /// Whether that is a BlksprsTensor.
  bool is_sparse() const { return sparse_.defined(); }
  /// The tensor held; undefined if it is of the other kind.
  Tensor dense() const { return dense_; }
  BlksprsTensor sparse() const { return sparse_; }
  /// Of the tensor held.
  Shape shape() const { return is_sparse() ? sparse_.shape() : dense_.shape(); }
  DType dtype() const { return is_sparse() ? sparse_.dtype() : dense_.dtype(); }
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
}  // namespace blksprs

#pragma GCC visibility pop

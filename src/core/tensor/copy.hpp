// Copies, conversions and plain elementwise calls that are never recorded. Arguments are trusted.
#pragma once

#include <initializer_list>
#include <vector>

#include "blksprs/runtime.hpp"
#include "blksprs/tensor.hpp"
#include "core/kernels/dense/elementwise.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {

/// out = op(inputs), computed in the compute type of `dtype`.
void apply(ElementOp op, DType dtype, const Tensor& out, std::initializer_list<Operand> inputs);

/// Throws if a graph that is being captured would have to repeat a copy from the CPU.
void check_transfer(std::string_view op, Device from, Device to);

/// Broadcasts and converts `source`, from any device, into `target`.
void copy_into(const Tensor& target, const Tensor& source);
void fill(const Tensor& target, double value);
Tensor filled(const Shape& shape, double value, DType dtype, Device device);
inline Tensor zeros_like(const Tensor& x) { return filled(x.shape(), 0, x.dtype(), x.device()); }
/// 0, 1, ... in i64.
Tensor counted(int64_t count, Device device);

/// A contiguous copy.
Tensor copy_of(const Tensor& x, DType dtype);
/// A contiguous copy on another device.
Tensor copy_to(const Tensor& x, Device device);
/// x itself if it is contiguous and of that type, else a copy that is.
Tensor contiguous_as(const Tensor& x, DType dtype);
inline Tensor contiguous_of(const Tensor& x) { return contiguous_as(x, x.dtype()); }
/// A view if the strides allow, else a copy.
Tensor reshaped(const Tensor& x, const Shape& shape);
/// The same, in the handle itself if there is no other.
Tensor reshaped(Tensor&& x, const Shape& shape);

/// A tensor of `shape` on `device`, from row-major host values of its type.
Tensor uploaded(const void* values, const Shape& shape, DType dtype, Device device);
/// A vector of i64, to be cached: on return, any stream may read it.
Tensor uploaded_words(const void* words, size_t count, Device device);
/// The bytes of `values`, in the same way.
template <class T>
Tensor uploaded_table(const std::vector<T>& values, Device device) {
  static_assert(sizeof(T) % sizeof(int64_t) == 0);
  return uploaded_words(values.data(), values.size() * sizeof(T) / sizeof(int64_t), device);
}

}  // namespace blksprs

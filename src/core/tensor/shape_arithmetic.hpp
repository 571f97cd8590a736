// Arithmetic on shapes and strides.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "blksprs/shape.hpp"
#include "core/tensor/strided_loop.cuh"

namespace blksprs {

constexpr int log2_of(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

[[noreturn]] void fail_axis(std::string_view op, int dim, const Shape& shape);

/// The axis of `shape` that `dim` names, counting from the end if it is negative.
inline int axis_of(std::string_view op, int dim, const Shape& shape) {
  const size_t axis = dim < 0 ? dim + shape.size() : dim;
  if (axis >= shape.size()) fail_axis(op, dim, shape);
  return static_cast<int>(axis);
}

/// `shape` without its last `count` axes.
Shape leading(const Shape& shape, int count);
Shape concatenated(Shape front, const Shape& back);
/// The shape with leading axes of 1, up to a `rank` that is at least its own.
Shape with_rank(const Shape& shape, size_t rank);

/// The `wanted` shape of a reshape, with its -1 worked out. Throws unless it fits `source`.
Shape resolved(const Shape& wanted, const Shape& source);

/// Of the element at a row-major position.
Shape coordinates_of(const Shape& shape, int64_t position);

Shape contiguous_strides(const Shape& shape);
/// The strides with which `target` views the same elements in row-major order, if there are any.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                      const Shape& target);

/// The shape to which both broadcast. Throws if there is none.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& shape, const Shape& target);
/// Strides for `target` that are 0 wherever `shape` is repeated.
Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target);

AxisSplit split_at(const Shape& shape, int axis);

}  // namespace blksprs

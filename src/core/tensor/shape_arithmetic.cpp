#include "core/tensor/shape_arithmetic.hpp"

#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"

namespace blksprs {

void fail_axis(std::string_view op, int dim, const Shape& shape) {
  fail(op, "dim {} is out of range for shape {}", dim, shape);
}

Shape leading(const Shape& shape, int count) { return {shape.begin(), shape.end() - count}; }

Shape concatenated(Shape front, const Shape& back) {
  for (const int64_t extent : back) front.push_back(extent);
  return front;
}

Shape with_rank(const Shape& shape, size_t rank) {
  return concatenated(Shape(rank - shape.size(), 1), shape);
}

Shape coordinates_of(const Shape& shape, int64_t position) {
  Shape coordinates = shape;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    coordinates[axis] = position % shape[axis];
  }
  return coordinates;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                      const Shape& target) {
  Shape result = contiguous_strides(target);
  if (shape.numel() <= 1) return result;
  // Walk both shapes from the inside. The source axes seen so far form an evenly spaced run of
  // `available` elements, out of which each target axis must be cut whole.
  size_t next_source = shape.size();
  int64_t available = 1;
  int64_t stride = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    while (available % target[axis] != 0) {
      --next_source;
      if (shape[next_source] == 1) continue;
      if (available == 1) stride = strides[next_source];
      if (strides[next_source] != stride * available) return std::nullopt;
      available *= shape[next_source];
    }
    result[axis] = stride;
    stride *= target[axis];
    available /= target[axis];
  }
  return result;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& extent = result[skipped + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != extent && shorter[axis] != 1) {
      fail(op, "shapes {} and {} do not broadcast", a, b);
    }
  }
  return result;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.size(),
                    [](int64_t from, int64_t to) { return from == to || from == 1; });
}

Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target) {
  Shape result(target.size(), 0);
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == target[added + axis]) result[added + axis] = strides[axis];
  }
  return result;
}

AxisSplit split_at(const Shape& shape, int axis) {
  return {Shape(shape.begin(), shape.begin() + axis).numel(), shape[axis],
          Shape(shape.begin() + axis + 1, shape.end()).numel()};
}

Shape resolved(const Shape& wanted, const Shape& source) {
  Shape shape = wanted;
  int64_t* const open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  check_extents("reshape", shape);
  const int64_t known = shape.numel();
  if (open != shape.end() && known > 0) *open = source.numel() / known;
  if (shape.numel() != source.numel() || (open != shape.end() && known == 0)) {
    fail("reshape", "cannot arrange the {} elements of {} as {}", source.numel(), source, wanted);
  }
  return shape;
}

}  // namespace blksprs

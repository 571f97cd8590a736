#pragma once

#include <array>
#include <cstdint>

#include "blksprs/shape.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

/// Maps a row-major position in a shape to an offset in each of several strided operands. Axes are
/// merged where all operands allow and listed innermost first. Kernels take it by value.
template <int kOperands>
struct StridedLoop {
  using Offsets = std::array<int64_t, kOperands>;

  StridedLoop() = default;
  StridedLoop(const Shape& shape, const std::array<Shape, kOperands>& operand_strides) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (extents[0] == 1) rank = 0;
      Offsets step;
      bool continues_last = rank > 0;
      for (int n = 0; n < kOperands; ++n) {
        step[n] = operand_strides[n][axis];
        continues_last = continues_last && step[n] == strides[rank - 1][n] * extents[rank - 1];
      }
      if (continues_last) {
        extents[rank - 1] *= shape[axis];
      } else {
        extents[rank] = shape[axis];
        strides[rank++] = step;
      }
    }
  }

  /// `Index` may be a 32-bit type when the positions fit, which divides faster on a GPU.
  template <class Index>
  constexpr Offsets offsets(Index position) const {
    Offsets result{};
    for (int axis = 0; axis < rank; ++axis) {
      Index coordinate = position;
      if (axis + 1 < rank) {
        position /= static_cast<Index>(extents[axis]);
        coordinate -= position * static_cast<Index>(extents[axis]);
      }
      for (int n = 0; n < kOperands; ++n) result[n] += coordinate * strides[axis][n];
    }
    return result;
  }

  int rank = 1;
  std::array<int64_t, Shape::kMaxRank> extents{1};
  std::array<Offsets, Shape::kMaxRank> strides{};
};

/// Maps a flat index over the batch axes `to` onto one over `from`, which broadcast to them.
class BatchMap {
 public:
  BatchMap() = default;
  BatchMap(const Shape& from, const Shape& to)
      : loop_(to, {broadcast_strides(from, contiguous_strides(from), to)}) {}

  template <class Index>
  constexpr int64_t operator()(Index index) const {
    return loop_.offsets(index)[0];
  }

 private:
  StridedLoop<1> loop_;
};

}  // namespace blksprs

#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

class Shape;

/// A shape seen as three axes: those before one axis, that axis, and those after it.
struct AxisSplit {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// Maps a row-major position in a shape to an offset in each of several strided operands. Axes are
/// merged where all operands allow and listed innermost first. Kernels take it by value.
template <int kOperands>
struct StridedLoop {
  static constexpr int kMostAxes = 12;
  using Offsets = std::array<int64_t, kOperands>;

  StridedLoop() = default;
  StridedLoop(const Shape& shape, const std::array<Shape, kOperands>& operand_strides);

  /// `Index` may be a 32-bit type when the positions fit, which divides faster on a GPU.
  template <class Index>
  constexpr Offsets offsets(Index position) const {
    Offsets result{};
#ifdef __CUDA_ARCH__
// A lone operand is a batch, which has few axes.
#pragma unroll(kOperands == 1 ? 1 : 4)
#endif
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

  /// For one of `count` positions, in the narrower type if they fit.
  constexpr Offsets offsets(int64_t position, int64_t count) const {
    return count <= UINT32_MAX ? offsets(static_cast<uint32_t>(position)) : offsets(position);
  }

  int rank = 1;
  std::array<int64_t, kMostAxes> extents{1};
  std::array<Offsets, kMostAxes> strides{};
};

/// Maps a flat index over the batch axes `to` onto one over `from`, which broadcast to them.
class BatchMap {
 public:
  BatchMap() = default;
  BatchMap(const Shape& from, const Shape& to);

  constexpr int64_t operator()(int64_t index) const { return loop_.offsets(index)[0]; }
  constexpr const StridedLoop<1>& loop() const { return loop_; }

 private:
  StridedLoop<1> loop_;
};

}  // namespace blksprs

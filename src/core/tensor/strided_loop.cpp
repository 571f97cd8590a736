#include "core/tensor/strided_loop.cuh"

#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

template <int kOperands>
StridedLoop<kOperands>::StridedLoop(const Shape& shape,
                                    const std::array<Shape, kOperands>& operand_strides) {
  static_assert(kMostAxes == Shape::kMaxRank);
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

template struct StridedLoop<1>;
template struct StridedLoop<2>;
template struct StridedLoop<4>;

BatchMap::BatchMap(const Shape& from, const Shape& to)
    : loop_(to, {broadcast_strides(from, contiguous_strides(from), to)}) {}

}  // namespace blksprs

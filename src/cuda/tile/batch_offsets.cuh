// Kernels look a batch index up in many places, so the lookup must be short in instructions. With
// true divisions, it is an eighth of attention's code, which has to be compiled and fetched.
#pragma once

#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/divisor.cuh"

namespace blksprs::cuda {

/// A StridedLoop of one operand, for positions of 32 bits.
class BatchOffsets {
 public:
  BatchOffsets() = default;
  constexpr BatchOffsets(const BatchMap& map) : BatchOffsets(map.loop()) {}
  constexpr explicit BatchOffsets(const StridedLoop<1>& loop) : rank_(loop.rank) {
    steps_[0] = loop.strides[0][0];
    for (int axis = 1; axis < rank_; ++axis) {
      extents_[axis - 1] = loop.extents[axis - 1];
      steps_[axis] = loop.strides[axis][0] - loop.extents[axis - 1] * loop.strides[axis - 1][0];
    }
  }

  constexpr int64_t operator()(uint32_t position) const {
    int64_t offset = position * steps_[0];
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 1; axis < rank_; ++axis) {
      position = position / extents_[axis - 1];
      offset += position * steps_[axis];
    }
    return offset;
  }

 private:
  static constexpr int kMostAxes = StridedLoop<1>::kMostAxes;

  int rank_ = 1;
  std::array<Divisor, kMostAxes - 1> extents_{};
  /// What each axis adds beyond the axis inside it running on, which spares the remainders.
  std::array<int64_t, kMostAxes> steps_{};
};

}  // namespace blksprs::cuda

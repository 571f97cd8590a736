// What the launchers in this folder pass to their kernels.
#pragma once

#include "core/kernels/dense/optimizer.cuh"
#include "core/kernels/dense/rotary.cuh"
#include "core/runtime/varying.cuh"
#include "core/tensor/strided_loop.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Where each (o, n, i) points. It reports the indices that are out of range.
class Indices {
 public:
  /// `index` is contiguous.
  Indices(const Context& context, const char* op, const Tensor& index, const Shape& shape,
          int64_t addressed_extent);

  /// The offset in [outer, extent, inner], or -1.
  __device__ int64_t operator()(int64_t position) const {
    const auto offsets = count <= UINT32_MAX ? loop_.offsets(static_cast<uint32_t>(position))
                                             : loop_.offsets(position);
    const auto index = values_.get<int64_t>(offsets[0]);
    if (index >= 0 && index < extent) return offsets[1] + index * inner_;
    if (op_ != nullptr) report(faults_, {IndexFault::kIndex, index, offsets[0], extent, op_});
    return -1;
  }

  int64_t count;
  int64_t extent;

 private:
  int64_t inner_;
  const char* op_;
  FaultChannel faults_;
  Values values_;
  StridedLoop<2> loop_;
};

/// How a reduction shares out its work.
struct Cut {
  /// A lane folds at most this many values, which also bounds the growth of rounding errors.
  static constexpr int kValuesPerLane = 32;

  AxisSplit shape;
  int64_t chunks;
  int lanes;  ///< for one output; a power of two
};

struct RotaryArguments {
  static constexpr int kWarpRows = 8;

  Floats x;
  Values positions;
  Floats out;
  /// From a row to its offsets in x and in the positions; without those, to the position itself.
  StridedLoop<2> rows;
  int64_t row_count;
  int64_t width;
  int64_t col_stride;
  Rotation rotation;
};

// The items of the optimisers' lists of tensors.

template <class T = void>
struct UpdateItem {
  int64_t count;
  bool is_aligned;
  Floats parameter;
  const void* grad;  // of the parameter's type
  T* m;
  T* v;
  T* unrounded;
  Varying<Rates> rates;
};

struct PlainItem {
  int64_t count;
  bool is_aligned;
  Floats values;
};

}  // namespace blksprs::cuda

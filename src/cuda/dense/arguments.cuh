// What the launchers in this folder pass to their kernels.
#pragma once

#include "core/kernels/dense/optimizer.cuh"
#include "core/kernels/dense/rotary.cuh"
#include "core/runtime/varying.cuh"
#include "core/tensor/strided_loop.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/divisor.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Where each (o, n, i) points. It reports the indices that are out of range.
class Indices {
 public:
  /// `index` is contiguous. The addressed tensor's `strides` are in the units that `shape` counts.
  Indices(const Context& context, const char* op, const Tensor& index, const Shape& shape,
          int64_t addressed_extent, const Shape& strides);

  /// The offset in the addressed tensor, or -1.
  __device__ int64_t operator()(int64_t position) const {
    const auto offsets = count <= UINT32_MAX ? loop_.offsets(static_cast<uint32_t>(position))
                                             : loop_.offsets(position);
    const auto index = values_.get<int64_t>(offsets[0]);
    if (index >= 0 && index < extent) return offsets[1] + index * stride_;
    if (op_ != nullptr && (ignored == 0 || index != ignored))
      report(faults_, {IndexFault::kIndex, index, offsets[0], extent, op_});
    return -1;
  }

  int64_t count;
  int64_t extent;
  /// An index that is not reported. 0 stands for none.
  int64_t ignored = 0;

 private:
  int64_t stride_;
  const char* op_;
  FaultChannel faults_;
  Values values_;
  StridedLoop<2> loop_;
};

/// Small words need more than one load in each thread to keep the memory busy.
constexpr int gathered_by_thread(int word_bytes) { return word_bytes < 8 ? 2 : 1; }

constexpr int kMostCountedInBlock = 4096;

/// Runs of equal keys, each of which is the offset of a row of `out` plus 1, or 0 for none.
struct SortedRuns {
  /// No thread adds up more rows of values than this.
  static constexpr int kChunk = 128;

  int64_t count;
  /// The values are [layers, count, width], and `out` is [layers, out_rows, width].
  int64_t layers;
  int64_t out_rows;
  int64_t width;
  const int64_t* keys;
  /// The row of `values` for each key.
  const int64_t* positions;
  Values values;
  Values out;
  /// [layers, chunks, width]: the sum of each chunk's start, where a run reaches into it.
  void* spills = nullptr;
};

struct Scan {
  Values x;
  /// Null in the launch that writes the totals.
  Values y;
  AxisSplit shape;
  int64_t chunks;
  int64_t chunk_length;
  bool from_end;
  bool is_packed = false;
  /// [outer, chunks, inner]
  void* totals = nullptr;
};

template <class E = void>
struct RotaryArguments {
  const E* x;
  Values positions;
  E* out;
  /// From a row to its offsets in x and in the positions; without those, to the position itself.
  StridedLoop<2> rows;
  int64_t row_count;
  int64_t width;
  int64_t col_stride;
  Rotation rotation;
  /// From one pair's frequency to the next one's.
  double ratio;
  double log_ratio;
  /// For one row; a power of two.
  int lanes;
  int warp_rows;
};

// The items of lists of tensors.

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

/// `count` words, in runs that lie `pitch` apart, each of which goes to a row of the joined tensor.
struct JoinedItem {
  int64_t count;
  Divisor run;
  int pitch;
  const void* source;
  void* target;
};

struct PlainItem {
  int64_t count;
  bool is_aligned;
  Floats values;
};

}  // namespace blksprs::cuda

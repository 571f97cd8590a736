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

  /// For a thread's positions, which lie a block apart: the offsets in the addressed tensor. They
  /// are -1 past the end, and for a bad index.
  template <int kCount>
  __device__ Pack<int64_t, kCount> offsets(int64_t first) const {
    Pack<Location, kCount> at;
    Pack<int64_t, kCount> indices;
#pragma unroll
    for (int n = 0; n < kCount; ++n)
      at[n] = located(std::min(first + n * kBlockThreads, count - 1));
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      indices[n] = is_wide_ ? static_cast<const int64_t*>(values_)[at[n].place]
                            : static_cast<const int32_t*>(values_)[at[n].place];
    }
    Pack<int64_t, kCount> found;
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      const bool exists = first + n * kBlockThreads < count;
      const bool is_good = static_cast<uint64_t>(indices[n]) < static_cast<uint64_t>(extent);
      found[n] = exists && is_good ? at[n].start + indices[n] * strides_[1] : -1;
      if (!is_good && exists && op_ != nullptr && (ignored == 0 || indices[n] != ignored))
        report(faults_, {IndexFault::kIndex, indices[n], at[n].place, extent, op_});
    }
    return found;
  }
  __device__ int64_t operator()(int64_t position) const { return offsets<1>(position)[0]; }

  int64_t count;
  int64_t extent;
  /// An index that is not reported. 0 stands for none.
  int64_t ignored = 0;

 private:
  struct Location {
    /// Among the indices.
    int64_t place;
    /// The offset for an index of 0.
    int64_t start;
  };
  __device__ Location located(int64_t position) const {
    const auto by = [&](auto whole, const auto& inner, const auto& listed) {
      const auto line = whole / inner;
      const auto i = whole % inner;
      const auto o = line / listed;
      const auto n = line % listed;
      using Index = decltype(whole);
      return Location{
          static_cast<int64_t>(o * static_cast<Index>(index_strides_[0]) +
                               n * static_cast<Index>(index_strides_[1]) +
                               i * static_cast<Index>(index_strides_[2])),
          static_cast<int64_t>(o) * strides_[0] + static_cast<int64_t>(i) * strides_[2]};
    };
    return count <= UINT32_MAX / 2 ? by(static_cast<uint32_t>(position), by_inner_, by_listed_)
                                   : by(position, inner_, listed_);
  }

  int64_t listed_;
  int64_t inner_;
  Divisor by_listed_;
  Divisor by_inner_;
  std::array<int64_t, 3> strides_{};
  std::array<int64_t, 3> index_strides_{};
  const char* op_;
  FaultChannel faults_;
  const void* values_;
  bool is_wide_;
};

/// Small words need more than one load in each thread to keep the memory busy.
constexpr int gathered_by_thread(int word_bytes) { return word_bytes < 8 ? 4 : 1; }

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

constexpr int kMostRowsInGroup = 4;

template <class E = void>
struct RotaryArguments {
  const E* x;
  Values positions;
  E* out;
  /// From a group to its first row's offsets in x, in the positions and in `out`, and to that row's
  /// place along the shared axis. Without positions, the second is the position itself.
  StridedLoop<4> groups;
  int64_t group_count;
  /// The axis along which a group's rows lie, and all have the same position.
  struct Shared {
    int64_t extent = 1;
    int64_t x_stride = 0;
    int64_t out_stride = 0;
    int in_group = 1;
  } shared;
  int64_t width;
  int64_t col_stride;
  Rotation rotation;
  const double* frequencies;  ///< may be null
  /// From one pair's frequency to the next one's.
  double ratio;
  double log_ratio;
  /// The threads of one group.
  int64_t lanes;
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

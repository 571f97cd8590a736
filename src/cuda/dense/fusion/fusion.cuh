// Any elementwise maths on rows, with sums, maxima and minima along them. row_writer.cpp writes the
// function's own statements, from the parts in this file.
//
// Tiling: from 1 to 1,024 lanes take a row, with a few packs each (pieces.cuh). If that is the
// whole row, it stays in registers. A longer row is read once for each stage of reductions and
// once for the results, mostly from L2. Where rows are too few to fill the GPU, several blocks
// share one, and each stage is a launch. For sums over rows, a row of threads takes several rows in
// steps. Every order is fixed, so the results are the same on every run.
#pragma once

#include "core/kernels/dense/reduction.cuh"
#include "cuda/dense/fusion/pieces.cuh"
#include "cuda/expr/functions.cuh"
#include "cuda/expr/tables.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

/// A thread's share of one reduction.
template <ReduceOp kOp, class T>
class Fold {
 public:
  __device__ static T combine(T a, T b) {
    if constexpr (kOp == ReduceOp::sum) {
      return accurately<ElementOp::add>(a, b);
    } else if constexpr (std::is_same_v<T, f32>) {
      return kOp == ReduceOp::max ? tile::at_least(a, b) : tile::at_most(a, b);
    } else {
      return kOp == ReduceOp::max ? Larger()(a, b) : Smaller()(a, b);
    }
  }

  __device__ void add(bool is_real, T x) {
    if (is_real) value_ = combine(value_, x);
  }

  /// After each piece of a long row, over which a sum in f32 would drift.
  __device__ void settle() {
    if constexpr (kDrifts) settled_ += value_, value_ = 0;
  }

  __device__ T value() const { return value_; }
  __device__ T settled_value() const {
    return kDrifts ? static_cast<T>(settled_ + value_) : value_;
  }

 private:
  static constexpr bool kDrifts = kOp == ReduceOp::sum && std::is_same_v<T, f32>;

  __device__ static T neutral() {
    if constexpr (kOp == ReduceOp::sum) {
      return 0;
    } else if constexpr (std::is_integral_v<T>) {
      return kOp == ReduceOp::max ? INT64_MIN : INT64_MAX;
    } else {
      return kOp == ReduceOp::max ? -INFINITY : INFINITY;
    }
  }

  T value_ = neutral();
  double settled_ = 0;
};

/// What the statements see of one element.
struct Element {
  __device__ void fault(const IndexFault& found) {
    if (is_real) faults.fault(found);
  }

  i64 column;
  i64 columns;
  bool is_real;
  Checked& faults;
};

/// This thread's row, among those of kAxes axes, the innermost first. Threads past the last row
/// have one without columns, so that all of them meet at each barrier.
template <class Tile, int kAxes>
class Row {
 public:
  __device__ Row(const RowGrid& grid, const i64 (&extents)[kAxes])
      : grid_(grid), split_(blockIdx.x % grid.splits), stride_(extents[0]) {
    const int rows_in_block = Tile::kIsAcross ? blockDim.x : blockDim.y;
    index_ = i64{blockIdx.x / grid.splits} * rows_in_block +
             (Tile::kIsAcross ? threadIdx.x : threadIdx.y);
    exists_ = index_ < grid.rows;
    i64 rest = index_ = min(index_, grid.rows - 1);
#pragma unroll
    for (int axis = 0; axis + 1 < kAxes; ++axis) {
      const i64 outer = grid.rows <= UINT32_MAX
                            ? static_cast<u32>(rest) / static_cast<u32>(extents[axis])
                            : rest / extents[axis];
      coordinates_[axis] = rest - outer * extents[axis];
      rest = outer;
    }
    coordinates_[kAxes - 1] = rest;
  }

  template <class E>
  __device__ E* start_in(E* data, const i64 (&strides)[kAxes]) const {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) data += coordinates_[axis] * strides[axis];
    return data;
  }

  /// Makes packs lie where they are aligned in a row that starts there.
  template <class E>
  __device__ void align_with(const E* start) {
    shift_ = reinterpret_cast<uintptr_t>(start) / sizeof(E) % Tile::kWidth;
  }

  /// How many rows on the next step lies, or 0 if there is none.
  __device__ i64 rows_ahead() const { return coordinates_[0] + stride_ < grid_.walked ? stride_ : 0; }

  /// Moves on to the next row, unless this was the last step.
  __device__ bool step() {
    exists_ = exists_ && coordinates_[0] + stride_ < grid_.walked;
    if (exists_) coordinates_[0] += stride_;
    return ++step_ < grid_.steps;
  }

  __device__ Piece<Tile> piece(i64 number, bool is_wanted = true) const {
    return {(number * lanes() * Tile::kPacks + lane()) * Tile::kWidth - shift_,
            lanes() * Tile::kWidth, exists_ && is_wanted ? grid_.width : -Tile::kWidth};
  }
  __device__ Piece<Tile> own_piece() const { return piece(split_); }
  /// The same columns, but none in the first step.
  __device__ Piece<Tile> written_piece(i64 number) const { return piece(number, step_ > 0); }
  /// There is none in a stage that an earlier launch has done.
  __device__ i64 first_piece(int stage) const {
    return stage < grid_.stage ? grid_.pieces : split_;
  }
  __device__ bool ends_with(int stage) const { return stage == grid_.stage; }
  /// Whether this thread writes what there is one of for the row.
  __device__ bool leads() const { return exists_ && lane() == 0 && split_ == 0; }

  __device__ Element element(const Piece<Tile>& piece, int n, Checked& faults) const {
    return {piece.first() + piece.distance(n), grid_.width, piece.is_real(n), faults};
  }
  __device__ Element whole(Checked& faults) const { return {0, grid_.width, true, faults}; }

  /// Of a row in registers. All threads of the block call it, and get their row's.
  template <ReduceOp kOp, class T>
  __device__ T total(const Fold<kOp, T>& fold) const {
    return over_lanes(fold.value(), [](T a, T b) { return Fold<kOp, T>::combine(a, b); });
  }

  /// The same for the function's `slot`-th reduction over a long row.
  template <ReduceOp kOp, class T>
  __device__ T total(Fold<kOp, T> fold, int stage, int slot) const {
    u64* const parts =
        grid_.totals + ((slot * grid_.steps + step_) * grid_.rows + index_) * grid_.parts;
    for (int part = lane(); stage < grid_.stage && part < grid_.parts; part += lanes())
      fold.add(exists_, *reinterpret_cast<const T*>(parts + part));
    const T own =
        over_lanes(fold.settled_value(), [](T a, T b) { return Fold<kOp, T>::combine(a, b); });
    if (ends_with(stage) && exists_ && lane() == 0) *reinterpret_cast<T*>(parts + split_) = own;
    return own;
  }

 private:
  __device__ static int lane() { return Tile::kIsAcross ? threadIdx.y : threadIdx.x; }
  __device__ static int lanes() { return Tile::kIsAcross ? blockDim.y : blockDim.x; }

  template <class T, class Combine>
  __device__ static T over_lanes(T value, Combine combine) {
    if constexpr (Tile::kIsAcross) {
      __shared__ T parts[kMostHoldingLanes];
      const int own = threadIdx.y * blockDim.x + threadIdx.x;
      __syncthreads();  // the previous call has been read
      parts[own] = value;
      for (int half = lanes() / 2; half > 0; half /= 2) {
        __syncthreads();
        if (lane() < half) parts[own] = value = combine(value, parts[own + half * blockDim.x]);
      }
      __syncthreads();
      return parts[threadIdx.x];
    } else {
      if (lanes() >= kWarpSize) return reduce_row(value, combine);
      for (int distance = lanes() / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
      return value;
    }
  }

  const RowGrid& grid_;
  uint32_t split_;
  i64 stride_;
  i64 index_;
  i64 coordinates_[kAxes];
  bool exists_;
  int step_ = 0;
  int shift_ = 0;
};

template <class Function>
__global__ void __launch_bounds__(Function::kThreads)
    fused_rows(const __grid_constant__ RowGrid grid, const __grid_constant__ Function function) {
  await_last_kernel();
  Checked faults;
  function.run(grid, faults);
  faults.report_to(grid.faults);
}

}  // namespace blksprs::cuda

// Any elementwise maths on rows, with sums, maxima and minima along them. row_writer.cpp writes the
// function's own statements, from the parts in this file.
//
// Tiling: from 1 to 1,024 lanes take a row, with a few packs each (pieces.cuh). If that is the
// whole row, it stays in registers. A longer row is read once for each stage of reductions and
// once for the results, mostly from L2. Where rows are too few to fill the GPU, several blocks
// share one, and each stage is a launch. For sums over rows, a row of threads takes several rows in
// steps. In a small call, each thread takes one element. Every order is fixed, so the results are
// the same on every run.
#pragma once

#include "core/kernels/dense/reduction.cuh"
#include "cuda/dense/fusion/pieces.cuh"
#include "cuda/expr/functions.cuh"
#include "cuda/expr/tables.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

/// Most of these functions are long in f64. Inlined for each element and stage, they would take
/// many seconds to compile.
template <ElementOp kOp>
requires(kOp >= ElementOp::pow) __device__ __noinline__
    __attribute__((const)) double accurately(double a, double b = 0) {
  return floating_function<kOp, Accurate>(a, b);
}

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

  __device__ void add(bool is_real, T x) { value_ = combine(value_, is_real ? x : neutral()); }

  /// After each piece of a long row, over which a sum in f32 would drift.
  __device__ void settle() {
    if constexpr (kDrifts) settled_ += value_, value_ = 0;
  }

  /// Ends a long row.
  __device__ void unsettle() {
    if constexpr (kDrifts) value_ = static_cast<T>(settled_ + value_);
  }

  /// Combines the values of up to kLanes neighbouring lanes, of which `lanes` count.
  template <int kLanes>
  __device__ void join_lanes(int lanes = kLanes) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      if (distance < lanes) value_ = combine(value_, __shfl_xor_sync(kAllLanes, value_, distance));
    }
  }

  __device__ T value() const { return value_; }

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
/// have one without columns, so that all of them meet at each barrier. No stage has more than
/// kMostFolds reductions.
template <class Tile, int kAxes, int kMostFolds>
class Row {
 public:
  /// Given the block's number of rows, it is the row that this thread loads for a Reader to turn.
  __device__ Row(const RowGrid& grid, const i64 (&extents)[kAxes], unsigned turned_rows = 0)
      : grid_(grid), split_(blockIdx.x % grid.splits), stride_(extents[0]) {
    const int own = turned_rows > 0 ? thread() % turned_rows
                    : kIsAcross     ? threadIdx.x
                                    : threadIdx.y;
    index_ = i64{blockIdx.x / grid.splits} * (kIsAcross ? blockDim.x : blockDim.y) + own;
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
  __device__ i64 rows_ahead() const {
    return coordinates_[0] + stride_ < grid_.walked ? stride_ : 0;
  }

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
  template <int kRows>
  __device__ Piece<Tile> turned_piece() const {
    constexpr int kLanes = Tile::kMostThreads / kRows;
    return {(i64{split_} * kLanes * Tile::kPacks + thread() / kRows) * Tile::kWidth,
            kLanes * Tile::kWidth, grid_.width};
  }
  /// A piece of a sum in memory, which holds nothing in the first step.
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

  /// Gives each fold its row's total. All threads of the block call this.
  template <class... Folds>
  __device__ void total(Folds&... folds) {
    if constexpr (kIsAcross) {
      (total_across(folds), ...);
    } else if constexpr (Tile::kLanes == Lanes::in_warp) {
      (folds.template join_lanes<kWarpSize>(lanes()), ...);
    } else {
      constexpr int kWarps = Tile::kMostThreads / kWarpSize;
      // With two sets in turn, one barrier is enough.
      __shared__ u64 sets[2][kMostFolds][kWarps];
      auto* const set = sets[(turn_ ^= 1)];
      const int warps = lanes() / kWarpSize;
      int slot = 0;
      const auto offer = [&](auto& fold) {
        fold.template join_lanes<kWarpSize>();
        if (threadIdx.x % kWarpSize == 0) store(&set[slot][thread() / kWarpSize], fold);
        ++slot;
      };
      const auto collect = [&](auto& fold) {
        fold = {};
        if (const int warp = threadIdx.x % kWarps; warp < warps)
          add_stored(&set[slot][threadIdx.y * warps + warp], fold);
        fold.template join_lanes<kWarps>();
        ++slot;
      };
      (offer(folds), ...);
      __syncthreads();
      slot = 0;
      (collect(folds), ...);
    }
  }

  /// The same for a long row, where these are the function's reductions from `first_slot` on.
  template <class... Folds>
  __device__ void long_total(int stage, int first_slot, Folds&... folds) {
    const auto cell = [&](int slot, int part) {  // neighbouring threads read neighbouring cells
      return grid_.totals + (slot * grid_.steps + step_) * grid_.rows * grid_.parts +
             (kIsAcross ? part * grid_.rows + index_ : index_ * grid_.parts + part);
    };
    int slot = first_slot;
    const auto add_parts = [&](auto& fold) {
      fold.unsettle();
#pragma unroll(kIsAcross ? 16 : 4)
      for (int part = lane(); exists_ && stage < grid_.stage && part < grid_.parts; part += lanes())
        add_stored(cell(slot, part), fold);
      ++slot;
    };
    (add_parts(folds), ...);
    total(folds...);
    if (ends_with(stage) && exists_ && lane() == 0) (store(cell(first_slot++, split_), folds), ...);
  }

 private:
  static constexpr bool kIsAcross = Tile::kLanes == Lanes::across;

  __device__ static int thread() { return threadIdx.y * blockDim.x + threadIdx.x; }
  __device__ static int lane() { return kIsAcross ? threadIdx.y : threadIdx.x; }
  __device__ static int lanes() { return kIsAcross ? blockDim.y : blockDim.x; }

  template <ReduceOp kOp, class T>
  __device__ static void store(u64* cell, const Fold<kOp, T>& fold) {
    *reinterpret_cast<T*>(cell) = fold.value();
  }
  template <ReduceOp kOp, class T>
  __device__ static void add_stored(const u64* cell, Fold<kOp, T>& fold) {
    fold.add(true, *reinterpret_cast<const T*>(cell));
  }

  template <class OneFold>
  __device__ static void total_across(OneFold& fold) {
    __shared__ u64 cells[Tile::kMostThreads];
    __syncthreads();  // the previous call has been read
    store(cells + thread(), fold);
    for (int half = lanes() / 2; half > 0; half /= 2) {
      __syncthreads();
      if (lane() >= half) continue;
      add_stored(cells + thread() + half * blockDim.x, fold);
      store(cells + thread(), fold);
    }
    __syncthreads();
    fold = {};
    add_stored(cells + threadIdx.x, fold);
  }

  const RowGrid& grid_;
  uint32_t split_;
  i64 stride_;
  i64 index_;
  i64 coordinates_[kAxes];
  bool exists_;
  int step_ = 0;
  int shift_ = 0;
  int turn_ = 0;
};

template <class Function>
__global__ void __launch_bounds__(Function::Tile::kMostThreads, Function::kBlocks)
    fused_rows(const __grid_constant__ RowGrid grid, const __grid_constant__ Function function) {
  await_last_kernel();
  Checked faults;
  function.run(grid, faults);
  faults.report_to(grid.faults);
}

}  // namespace blksprs::cuda

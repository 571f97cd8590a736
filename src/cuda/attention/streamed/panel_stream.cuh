// Every operand of a streamed kernel passes through shared memory in panels of 32 columns, its own
// rows included. So the kernel needs the same small memory for any head size and type.
#pragma once

#include "cuda/attention/streamed/arguments.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/wide_products.cuh"

namespace blksprs::cuda {

using namespace tile;

/// A block's four warps have 16 of its rows each, and visit `kColCount` columns at a time.
template <class Element, class ScoreType, Digits kDigitsKept, int kColCount>
struct StreamedTiling {
  using T = Element;
  using Scalar = ComputeType<T>;
  using Score = ScoreType;
  static constexpr Digits kDigits = kDigitsKept;
  static constexpr int kCols = kColCount;
  static constexpr TileShape kShape{kStreamedRows, kCols};
  using Scores = Accumulator<16, kCols, Scalar>;

  static constexpr int kThreads = kStreamedRows / 16 * kWarpSize;
  /// The padding moves each row to other banks.
  static constexpr int kPitch = kSliceDepth * sizeof(T) + 16;
  static constexpr int kStageBytes = (kStreamedRows + kCols) * kPitch;
};

/// PanelStream has two stages.
template <class C>
constexpr Footprint kFootprint{C::kThreads, 1, 2 * C::kStageBytes};

/// The shuffles show the compiler that the lanes agree, so that addresses take uniform registers.
__device__ inline int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }
__device__ inline Task uniform(const Task& task) {
  return {static_cast<uint32_t>(uniform(task.head)), uniform(task.row), uniform(task.tile_count),
          task.tiles, static_cast<uint32_t>(uniform(task.split))};
}

/// The two panels of a step.
template <class T>
struct PanelPair {
  /// The n-th for a product of a block's rows with those of a tile.
  __device__ static PanelPair of_depth(GlobalMatrix<T> own, GlobalMatrix<T> other, int n) {
    return {own.from(0, n * kSliceDepth), other.from(0, n * kSliceDepth)};
  }
  /// The n-th for a sum of a tile's `rows`.
  __device__ static PanelPair of_width(GlobalMatrix<T> other, int rows, int n) {
    other.rows = min(other.rows, rows);
    return {other.from(0, 2 * n * kSliceDepth), other.from(0, (2 * n + 1) * kSliceDepth)};
  }

  GlobalMatrix<T> first;
  GlobalMatrix<T> second;
};

constexpr int steps_for_depth(int cols) { return (cols + kSliceDepth - 1) / kSliceDepth; }
constexpr int steps_for_width(int cols) { return (steps_for_depth(cols) + 1) / 2; }

/// Each of a task's tiles takes `steps` steps, whose panels are `describe(the tile's first column,
/// n)`. The whole block must ask for them, in that order. One arrives while another is multiplied.
template <class C, class Describe>
class PanelStream {
  using T = typename C::T;
  using Scalar = typename C::Scalar;
  using Left = LeftSlice<Scalar, C::kDigits>;

 public:
  /// A warp whose rows lie outside the matrix `is_idle`, and only helps to copy.
  __device__ PanelStream(const Task& task, int steps, bool is_idle, Describe describe)
      : task_(task), steps_(steps), is_idle_(__any_sync(kAllLanes, is_idle)), describe_(describe) {
    fetch();
  }

  /// own × otherᵀ, over this many columns.
  __device__ typename C::Scores products(int depth) {
    typename C::Scores sums;
#pragma unroll 1
    for (int left = steps_for_depth(depth); left > 0; --left) {
      const uint32_t start =
          advance() + lane_index() / 4 * C::kPitch + lane_index() % 4 * 8 * sizeof(T);
      if (is_idle_) continue;
      const auto row = [&](int n) {
        return convert_pack<Scalar>(shared_at<Pack<T, 8>>(start + n * C::kPitch));
      };
      const Pack<Scalar, 8> own[2] = {row(16 * warp_index()), row(16 * warp_index() + 8)};
      const Left a([&](int r, int n) { return own[r][n]; });
#pragma unroll
      for (int col = 0; col < C::kCols; col += kSliceWidth) {
        RightSlice<Scalar> b;
#pragma unroll
        for (int n = 0; n < kSliceWidth / 8; ++n) b[n] = row(kStreamedRows + col + 8 * n);
        a.add_product(sums, col, b);
      }
    }
    return sums;
  }

  /// sums += factors × other.
  template <int kWidth>
  __device__ void add(Accumulator<16, kWidth, Scalar>& sums, const typename C::Scores& factors) {
#pragma unroll
    for (int first = 0; first < kWidth; first += 2 * kSliceDepth) {
      const uint32_t start =
          advance() + sums.first_col() * C::kPitch + lane_index() / 4 * sizeof(T);
      if (is_idle_) continue;
#pragma unroll
      for (int top = 0; top < C::kCols; top += kSliceDepth) {
        const Left a([&](int r, int n) { return factors.values[r][top / 4 + n]; });
#pragma unroll
        for (int col = 0; col < std::min(2 * kSliceDepth, kWidth - first); col += kSliceWidth) {
          const uint32_t corner = start + (col / kSliceDepth * kStreamedRows + top) * C::kPitch +
                                  col % kSliceDepth * sizeof(T);
          RightSlice<Scalar> b;
#pragma unroll
          for (int n = 0; n < kSliceWidth; ++n) {
            const uint32_t at = corner + sums.col_step(n % 8) * C::kPitch + n / 8 * 8 * sizeof(T);
            b[n / 8][n % 8] = convert<Scalar>(shared_at<T>(at));
          }
          a.add_product(sums, first + col, b);
        }
      }
    }
  }

 private:
  /// Returns where the next step's panels lie.
  __device__ uint32_t advance() {
    await_copies();  // they have arrived, and every warp is done with the other stage
    const uint32_t arrived = stage_;
    stage_ = C::kStageBytes - stage_;
    fetch();
    return shared_memory() + arrived;
  }

  __device__ void fetch() {
    if (tile_ >= task_.tile_count) return;
    const auto [first, second] = describe_(col_ * C::kCols, step_);
    load<kStreamedRows>(shared_memory() + stage_, first);
    load<C::kCols>(shared_memory() + stage_ + kStreamedRows * C::kPitch, second);
    if (++step_ < steps_) return;
    step_ = 0;
    col_ = uniform(next_col_);
    next_col_ = task_.tile(++tile_ + 1).col;
  }

  template <int kRows>
  __device__ static void load(uint32_t panel, const GlobalMatrix<T>& source) {
    constexpr int kPieces = kSliceDepth * sizeof(T) / 16;
    const int row = threadIdx.x / kPieces;
    const int piece = threadIdx.x % kPieces;
    const GlobalMatrix<T> own = source.from(row, piece * 16 / sizeof(T));
#pragma unroll
    for (int down = 0; down < kRows; down += C::kThreads / kPieces) {
      copy_async(panel + (row + down) * C::kPitch + 16 * piece, own.at(down, 0),
                 down < own.rows && own.cols > 0);
    }
  }

  const Task& task_;
  int steps_;
  bool is_idle_;
  Describe describe_;
  // Of the next to be fetched.
  int tile_ = 0;
  int col_ = uniform(task_.tile(0).col);
  int next_col_ = task_.tile(1).col;
  int step_ = 0;
  uint32_t stage_ = 0;
};

}  // namespace blksprs::cuda

// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ on mma.sync, over the block pairs that both factors
// have.
//
// Tiling: a block of threads takes one block of the result, or a tile of a larger one: 128×128 in
// f16 and bf16, and 64×64 in f32 and f64. Each of its one or four warps takes a square of that. The
// depth goes by in steps of up to 128 bytes, through a ring of stages in shared memory. A
// transposed factor is copied as it lies, and turned on its way into registers.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/sparse/matmul/depth_walk.cuh"
#include "cuda/sparse/matmul/row_cuts.cuh"
#include "cuda/tile/padded_tile.cuh"
#include "cuda/tile/shared_tile.cuh"
#include "cuda/tile/wide_products.cuh"

namespace blksprs::cuda {

using namespace tile;

/// One step of a factor in shared memory. If `kTurned`, its rows are adjacent and not its depth.
template <class T, int kSide, int kDepth, bool kTurned>
struct FactorTile {
  static constexpr int kRows = kTurned ? kDepth : kSide;
  static constexpr int kCols = kTurned ? kSide : kDepth;
  /// With this padding, a warp's reads of four depths in eight rows meet in no bank.
  using Tile = std::conditional_t<sizeof(T) == 2, SharedTile<T, kRows, kCols>,
                                  PaddedTile<T, kRows, kCols, kTurned ? 32 : 4 * sizeof(T)>>;

  template <int kThreads>
  __device__ void load_async(const ProductMatrices& factor, const Part& part) const {
    T* data = static_cast<T*>(factor.values.data) + part.offset;
    tile.template load_async<kThreads>(
        kTurned ? GlobalMatrix<T>{data, factor.col_stride, part.cols, part.rows}
                : GlobalMatrix<T>{data, factor.row_stride, part.rows, part.cols});
  }

  __device__ auto rows_from(int row) const {
    if constexpr (kTurned) {
      return tile.transposed(0, row);
    } else {
      return tile.view(row);
    }
  }

  Tile tile;
};

template <class Element, int kTileSide, bool kTurnsA, bool kTurnsB, Digits kOwnDigits = Digits::all,
          bool kHasCuts = false>
struct Config {
  using T = Element;
  /// Their few instructions would cost short tasks 4% of their time.
  static constexpr bool kCuts = kHasCuts;
  static constexpr bool kIsWide = sizeof(T) > 2;
  static constexpr Digits kDigits = kOwnDigits;
  static constexpr int kSide = kTileSide;
  static constexpr int kDepth = std::min<int>(kSide, 128 / sizeof(T));
  using A = FactorTile<T, kSide, kDepth, kTurnsA>;
  using B = FactorTile<T, kSide, kDepth, kTurnsB>;
  static constexpr int kWarpsAcross = kSide >= 64 ? 2 : 1;
  static constexpr int kWarpSide = kSide / kWarpsAcross;
  using Sums = Accumulator<kWarpSide, kWarpSide, ComputeType<T>>;
  static constexpr int kThreads = kWarpsAcross * kWarpsAcross * kWarpSize;
  static constexpr int kStages = kSide >= 64 || kIsWide ? 3 : 4;
  static constexpr int kStageBytes = A::Tile::kBytes + B::Tile::kBytes;
  /// As many as a multiprocessor holds. Left alone, the compiler would spill to aim for more.
  static constexpr int kBlocks =
      std::min(kLimits.blocks_that_fit(kStages * kStageBytes), (!kIsWide     ? kLimits.threads
                                                                : kSide > 16 ? 384
                                                                             : 512) /
                                                                   kThreads);
};
template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, C::kStages* C::kStageBytes};

template <class C, class Left, class Right>
__device__ void multiply_step(typename C::Sums& sums, const Left& a, const Right& b) {
  if constexpr (C::kIsWide) {
    const auto depth = [](int n) { return 4 * n + lane_index() % 4; };
    multiply_slices<C::kDepth, C::kDigits>(
        sums, [&](int r, int n) { return a.at(sums.row(r), depth(n)); },
        [&](int row, int n) { return b.at(row, depth(n)); });
  } else {
    multiply<C::kDepth>(sums, a, b);
  }
}

/// Calls `f(sum, its place in a slot of the cuts)` for the thread's sums.
template <class C, class F>
__device__ void with_slot(typename C::Sums& sums, const RowCuts& cuts, int64_t slot, F f) {
  auto* own = static_cast<ComputeType<typename C::T>*>(cuts.sums) + slot * C::kSide * C::kSide +
              threadIdx.x;
  sums.for_each(
      [&](auto& sum, int r, int c) { f(sum, own[(r * sums.kLaneCols + c) * C::kThreads]); });
}

/// Tensor cores take an f32 in two parts, which turns an infinity into NaN. So this computes a
/// warp's square of the result again, where that is not finite.
template <int kSide>
__device__ __noinline__ void mend_square(const ProductView& product, int batch, int top, int left,
                                         GlobalMatrix<float> square) {
  __syncwarp();
  for (int n = lane_index(); n < kSide * kSide; n += kWarpSize) {
    const int i = n / kSide;
    const int j = n % kSide;
    if (i < square.rows && j < square.cols && !::isfinite(*square.at(i, j)))
      *square.at(i, j) = product_at<float>(product, {batch, top + i, left + j});
  }
}

/// A warp writes its square, which starts at (row, col) of the tile.
template <class C>
__device__ void write_square(const ProductView& product, const ResultTile& result, int row, int col,
                             typename C::Sums& sums) {
  using T = typename C::T;
  clear_outside(sums, product.rows - result.top - row, product.cols - result.left - col);
  const GlobalMatrix<T> out =
      GlobalMatrix<T>{static_cast<T*>(product.c.values.data) + result.part.offset,
                      product.c.row_stride, result.part.rows, result.part.cols}
          .from(row, col);
  if constexpr (C::kIsWide) {
    sums.for_each([&](T sum, int r, int c) {
      const GlobalMatrix<T> own = out.from(sums.row(r), sums.first_col() + sums.col_step(c));
      if (c % 2 == 0 && own.rows > 0 && own.cols > 0)
        *reinterpret_cast<Pack<T, 2>*>(own.data) = {sum, sums.values[r][c | 1]};
    });
    if constexpr (std::is_same_v<T, float> && C::kDigits == Digits::all) {
      if (!is_finite(sums)) [[unlikely]]
        mend_square<C::kWarpSide>(product, result.batch, result.top + row, result.left + col, out);
    }
  } else {
    await_copies();  // the stages are free for the way out
    using WayOut = SharedTile<T, C::kWarpSide, C::kWarpSide>;
    WayOut(shared_memory() + warp_index() * WayOut::kBytes).write_through(0, sums, out);
  }
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    sparse_matmul_squares(const __grid_constant__ ProductView product,
                          const __grid_constant__ RowCuts cuts) {
  using A = typename C::A;
  using B = typename C::B;
  const auto stage = [](uint32_t step) {
    return shared_memory() + step % C::kStages * C::kStageBytes;
  };
  const auto a = [&](uint32_t step) { return A{typename A::Tile(stage(step))}; };
  const auto b = [&](uint32_t step) { return B{typename B::Tile(stage(step) + A::Tile::kBytes)}; };
  const bool is_after_cut = C::kCuts && cuts.is_first_launch;
  RowCuts::Task task = is_after_cut ? cuts.after_cut(product, blockIdx.x, C::kSide)
                                    : RowCuts::Task{product.tile(blockIdx.x, C::kSide)};
  if (C::kCuts && !is_after_cut) task = cuts.before_cuts(product, task.tile, C::kSide);
  const int row = warp_index() / C::kWarpsAcross * C::kWarpSide;
  const int col = warp_index() % C::kWarpsAcross * C::kWarpSide;

  DepthWalk walk(product, task.tile);
  if (task.entries.begin < task.entries.end) {
    walk.keep_to(task.entries);
  } else if (is_after_cut) {
    return;
  }
  uint32_t fetched = 0;
  const auto fetch = [&] {
    Part of_a, of_b;
    if (walk.next(C::kDepth, of_a, of_b)) {
      a(fetched).template load_async<C::kThreads>(product.a, of_a);
      b(fetched).template load_async<C::kThreads>(product.b, of_b);
      ++fetched;
    }
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < C::kStages - 1; ++step) fetch();

  typename C::Sums sums;
#pragma unroll 1
  for (int n = 0; n < task.slot_count; ++n) {
    with_slot<C>(sums, cuts, task.first_slot + n * cuts.tiles_per_row(),
                 [](auto& sum, auto kept) { sum += kept; });
  }
  for (uint32_t step = 0; step < fetched; ++step) {
    await_commits<C::kStages - 2>();  // this stage has arrived, and the last one is free
    fetch();
    multiply_step<C>(sums, a(step).rows_from(row), b(step).rows_from(col));
  }

  if (is_after_cut) {
    with_slot<C>(sums, cuts, blockIdx.x, [](auto sum, auto& kept) { kept = sum; });
  } else {
    write_square<C>(product, task.tile, row, col, sums);
  }
}

}  // namespace blksprs::cuda

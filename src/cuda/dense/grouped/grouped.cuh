// c = a bᵀ in groups, for every type and GPU; and where the groups start.
//
// Tiling: a block takes 128 × 64 of c, and each of its warps 16 of those rows. The warps gather 128
// bytes of the depth at a time into one of two stages.
#pragma once

#include "cuda/dense/grouped/arguments.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/block_products.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

using namespace tile;

/// By one warp. Bad counts are reported, and cut or stretched to cover the rows.
template <class = void>
__global__ void grouped_starts(const int64_t* counts, int groups, int rows, GroupStart* starts,
                               FaultChannel faults) {
  await_last_kernel();
  GroupStart before{0, 0};
  if (lane_index() == 0) starts[0] = before;
  for (int group = lane_index(); group - lane_index() < groups; group += kWarpSize) {
    const int64_t given = group < groups ? counts[group] : 0;
    const int64_t bounded = min(max(given, int64_t{0}), int64_t{rows});
    const int64_t reached = before.row + running_sum(bounded);
    const auto first = static_cast<int>(min(reached - bounded, int64_t{rows}));
    const int end = group + 1 >= groups ? rows : min(reached, int64_t{rows});
    const uint32_t bad = __ballot_sync(kAllLanes, group < groups && given != end - first);
    if (lane_index() == __ffs(bad) - 1) report(faults, {IndexFault::kCount, given, group, rows});
    const int tiles = group < groups ? ceil_div(end - first, kGroupedTileRows) : 0;
    const GroupStart next{end, before.row_tile + running_sum(tiles)};
    if (group < groups) starts[group + 1] = next;
    before = {__shfl_sync(kAllLanes, next.row, 31), __shfl_sync(kAllLanes, next.row_tile, 31)};
  }
}

template <class Element, GroupedForm kOwnForm>
struct Config {
  using T = Element;
  using Products = BlockProducts<T, false>;
  static constexpr GroupedForm kForm = kOwnForm;
  static constexpr int kDepth = sizeof(T) == 2 ? 64 : 32;
  static constexpr bool kTurnsA = kForm == GroupedForm::by_depth;
  static constexpr bool kTurnsB = kForm != GroupedForm::by_rows_turned;

  template <int kOuter, bool kTurned>
  using Side =
      typename Products::template Tile<kTurned ? kDepth : kOuter, kTurned ? kOuter : kDepth>;
  using A = Side<kGroupedTileRows, kTurnsA>;
  using B = Side<kPlainTileCols, kTurnsB>;
  static constexpr int kStageBytes = A::kBytes + B::kBytes;
  /// Some GPUs have no room for two in f64.
  static constexpr int kStages = kLimits.blocks_that_fit(2 * kStageBytes) > 0 ? 2 : 1;
};
template <class C>
constexpr Footprint kFootprint{kBlockThreads, 1, C::kStages* C::kStageBytes};

/// The block starts copying the top left of `source`.
template <int kOuter, int kDepth, bool kTurned, class Tile, class T>
__device__ void fetch_side(const Tile& tile, const IndexedRows<T>& source) {
  constexpr int kRows = (kTurned ? kDepth : kOuter) / kWarpsPerBlock;
  const GlobalMatrix<T> own = source.from(warp_index() * kRows + lane_index() % kRows, 0);
  gather_rows<kRows, kTurned ? kOuter : kDepth>(tile, warp_index() * kRows, own.data, own.rows > 0,
                                                own.cols);
}

/// A side's part of a tile, from `depth` on.
template <class C, bool kIsLeft>
__device__ auto side_of(const GroupedProduct<typename C::T>& args, const GroupedTile& at,
                        int depth) {
  if (C::kForm == GroupedForm::by_depth)
    return kIsLeft ? args.a.part(at.first + depth, at.end, at.top)
                   : args.b.part(at.first + depth, at.end, at.left);
  if (kIsLeft) return args.a.part(at.top, at.end, depth);
  auto own = C::kTurnsB ? args.b.part(depth, args.b.matrix.rows, at.left)
                        : args.b.part(at.left, args.b.matrix.rows, depth);
  own.matrix.data += at.group * args.matrix_stride;
  return own;
}

/// Tensor cores take an f32 in two parts, which turns an infinity into NaN.
template <class C>
__device__ __noinline__ float plain_product(const GroupedProduct<float>& args,
                                            const GroupedTile& at, int row, int col) {
  const auto entry = [](const IndexedRows<float>& side, bool is_turned, int outer, int depth) {
    const GlobalMatrix<float> own = is_turned ? side.from(depth, outer) : side.from(outer, depth);
    return own.rows > 0 && own.cols > 0 ? *own.data : 0;
  };
  const auto a = side_of<C, true>(args, at, 0);
  const auto b = side_of<C, false>(args, at, 0);
  float total = 0;
  for (int k = 0; k < args.depth(C::kForm, at) && total == total; ++k)
    total += entry(a, C::kTurnsA, row, k) * entry(b, C::kTurnsB, col, k);
  return total;
}

template <class C>
__global__ void __launch_bounds__(kBlockThreads)
    grouped_matmul_tiles(const __grid_constant__ GroupedProduct<typename C::T> args) {
  using Products = typename C::Products;
  const auto a = [](int step) {
    return typename C::A(shared_memory() + step % C::kStages * C::kStageBytes);
  };
  const auto b = [](int step) {
    return typename C::B(shared_memory() + step % C::kStages * C::kStageBytes + C::A::kBytes);
  };
  await_last_kernel();
  for (uint32_t index = blockIdx.x; index < args.tile_count(C::kForm); index += gridDim.x) {
    const GroupedTile at = args.tile(C::kForm, index, kPlainTileCols);
    const int steps = ceil_div(args.depth(C::kForm, at), C::kDepth);
    const auto fetch = [&](int step) {
      if (step < steps) {
        fetch_side<kGroupedTileRows, C::kDepth, C::kTurnsA>(
            a(step), side_of<C, true>(args, at, step * C::kDepth));
        fetch_side<kPlainTileCols, C::kDepth, C::kTurnsB>(
            b(step), side_of<C, false>(args, at, step * C::kDepth));
      }
      commit_copies();
    };
    typename Products::template Sums<kPlainTileCols> sums;
    if (C::kStages > 1) fetch(0);
    for (int step = 0; step < steps; ++step) {
      fetch(step + C::kStages - 1);
      await_commits<C::kStages - 1>();
      const auto multiply_by = [&](const auto& left) {
        if constexpr (C::kTurnsB) {
          Products::template start<C::kDepth, true>(sums, left, b(step).transposed());
        } else {
          Products::template start<C::kDepth, true>(sums, left, b(step).view());
        }
      };
      if constexpr (C::kTurnsA) {
        multiply_by(Products::columns_of(a(step)));
      } else {
        multiply_by(Products::rows_of(a(step)));
      }
      __syncthreads();  // every warp is done with the stage
    }
    if constexpr (std::is_same_v<typename C::T, float>) {
      sums.for_each([&](float& sum, int r, int c) {
        if (!::isfinite(sum)) [[unlikely]]
          sum = plain_product<C>(args, at, 16 * warp_index() + sums.row(r),
                                 sums.first_col() + sums.col_step(c));
      });
    }
    write_fragments(args.target(C::kForm, at, 16 * warp_index()), sums);
  }
}

}  // namespace blksprs::cuda

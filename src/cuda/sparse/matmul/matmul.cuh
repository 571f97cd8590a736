// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ, over the block pairs that both factors have. This file
// has f32, f64 and TF32, and all types in blocks below 16; half_products.hpp has the rest.
//
// Tiling: a block of threads takes a tile of 16, 32 or 64, and stages 16 of the depth at a time in
// shared memory. There a thread sums 4×4 elements, or for TF32 a warp 16×16 on tensor cores. In
// blocks below 16 a thread takes one element.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/sparse/matmul/depth_walk.cuh"
#include "cuda/tile/register_tile.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

constexpr int kDepth = 16;

template <int kSide>
constexpr int kThreads = std::max(kSide* kSide / 16, kWarpSize);

/// One step of a factor, by depth and then by row.
template <class T, int kSide>
struct alignas(32) Staged {
  static constexpr int kPitch = kSide + 8;

  __device__ void load(const ProductMatrices& factor, const Part& part) {
    const T* data = static_cast<const T*>(factor.memory) + part.offset;
    const bool depth_adjacent = factor.col_stride == 1;
#pragma unroll
    for (int n = threadIdx.x; n < kDepth * kSide; n += kThreads<kSide>) {
      const int row = depth_adjacent ? n / kDepth : n % kSide;
      const int k = depth_adjacent ? n % kDepth : n / kSide;
      values[k][row] = row < part.rows && k < part.cols
                           ? data[row * factor.row_stride + k * factor.col_stride]
                           : 0;
    }
  }

  T values[kDepth][kPitch];
};

template <class T, int kSide>
class FusedMultiplyAdds {
 public:
  __device__ void add(const Staged<T, kSide>& a, const Staged<T, kSide>& b) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const auto of_a = *reinterpret_cast<const Pack<T, kRows>*>(&a.values[k][row()]);
      const auto of_b = *reinterpret_cast<const Pack<T, 4>*>(&b.values[k][col()]);
      for (int n = 0; n < kRows * 4; ++n) sums_[n] += of_a[n / 4] * of_b[n % 4];
    }
  }

  /// Calls `f(row, col, sum)` for this thread's share of the tile.
  template <class F>
  __device__ void for_each(F f) const {
    for (int n = 0; n < kRows * 4; ++n) f(row() + n / 4, col() + n % 4, sums_[n]);
  }

 private:
  static constexpr int kRows = kSide * kSide / 4 / kThreads<kSide>;
  __device__ static int row() { return threadIdx.x / (kSide / 4) * kRows; }
  __device__ static int col() { return threadIdx.x % (kSide / 4) * 4; }

  T sums_[kRows * 4] = {};
};

template <class T, int kSide>
class Tf32Sums {
 public:
  __device__ void add(const Staged<T, kSide>& a, const Staged<T, kSide>& b) {
#pragma unroll
    for (int first = 0; first < kDepth; first += 8) {
      const auto at = [&](const Staged<T, kSide>& factor, int start, int along) {
        const int lane = tile::lane_index();
        return tile::to_tf32(factor.values[first + along + lane % 4][start + lane / 4]);
      };
      const tile::Fragment left{at(a, row(), 0), at(a, row() + 8, 0), at(a, row(), 4),
                                at(a, row() + 8, 4)};
#pragma unroll
      for (int n = 0; n < kCols / 8; ++n) {
        tile::mma_tf32(&sums_.values[0][2 * n], &sums_.values[1][2 * n], left,
                       at(b, col() + 8 * n, 0), at(b, col() + 8 * n, 4));
      }
    }
  }

  /// The sums pass through shared memory, so that they leave in whole rows.
  template <class F>
  __device__ void for_each(F f) {
    __shared__ float whole[kSide][kSide + 8];
    sums_.for_each([&](float sum, int r, int c) {
      whole[row() + sums_.row(r)][col() + sums_.first_col() + sums_.col_step(c)] = sum;
    });
    __syncthreads();
    for (int n = threadIdx.x; n < kSide * kSide; n += kThreads<kSide>)
      f(n / kSide, n % kSide, whole[n / kSide][n % kSide]);
  }

 private:
  /// A warp has 16 rows of this many columns.
  static constexpr int kCols = std::min(kSide, 32);
  __device__ static int row() { return tile::warp_index() * kCols / kSide * 16; }
  __device__ static int col() { return tile::warp_index() * kCols % kSide; }

  tile::Accumulator<16, kCols> sums_;
};

/// Where element (i, j) of a tile goes and what it is there: padding is zero even if a factor is
/// not finite.
template <class T, class Store>
__device__ void write_element(const ProductView& product, const ResultTile& tile, int i, int j,
                              T sum, Store store) {
  if (i >= tile.part.rows || j >= tile.part.cols) return;
  store(tile.part.offset + i * product.c.row_stride + j,
        tile.top + i < product.rows && tile.left + j < product.cols ? sum : 0);
}

template <class Element, int kTileSide, template <class, int> class SumsFor>
struct Config {
  using T = Element;
  static constexpr int kSide = kTileSide;
  using Sums = SumsFor<T, kSide>;
};
template <class C>
constexpr Footprint kFootprint{kThreads<C::kSide>, 1};

template <class C>
__global__ void __launch_bounds__(kThreads<C::kSide>)
    sparse_matmul_tiles(const __grid_constant__ ProductView product) {
  using T = typename C::T;
  constexpr int kSide = C::kSide;
  __shared__ Staged<T, kSide> a, b;
  const ResultTile tile = product.tile(blockIdx.x, kSide);
  DepthWalk walk(product, tile);
  typename C::Sums sums;
  for (Part of_a, of_b; walk.next(kDepth, of_a, of_b);) {
    a.load(product.a, of_a);
    b.load(product.b, of_b);
    __syncthreads();
    sums.add(a, b);
    __syncthreads();
  }
  sums.for_each([&](int i, int j, T sum) {
    write_element(product, tile, i, j, sum,
                  [&](int64_t at, T value) { static_cast<T*>(product.c.memory)[at] = value; });
  });
}

template <class T>
__global__ void sparse_matmul_elements(const __grid_constant__ ProductView product, int64_t count,
                                       Floats a, Floats b, Floats c) {
  if (item_index() >= count) return;
  const ResultTile element = product.tile(item_index(), 1);
  write_element(product, element, 0, 0, product_at<T>(product, element, a, b),
                [&](int64_t at, T value) { c.set(at, value); });
}

}  // namespace blksprs::cuda

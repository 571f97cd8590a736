// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ, over the block pairs that both factors have. This file
// has f32, f64 and TF32, and all types in blocks below 16; half_products.hpp has the rest.
//
// Tiling: a block of threads takes a tile of 16, 32 or 64, and stages 16 of the depth at a time in
// shared memory. There a thread sums 4×4 elements, or for TF32 a warp 16×16 on tensor cores. In
// blocks below 16 a thread takes one element.
#include <mma.h>

#include "cuda/kernels.hpp"
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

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

template <int kSide>
class Tf32Sums {
 public:
  __device__ Tf32Sums() {
    for (auto& sums : sums_) nvcuda::wmma::fill_fragment(sums, 0);
  }

  __device__ void add(const Staged<float, kSide>& a, const Staged<float, kSide>& b) {
    namespace wmma = nvcuda::wmma;
    const auto load = [](auto& fragment, const float* corner) {
      wmma::load_matrix_sync(fragment, corner, Staged<float, kSide>::kPitch);
      for (int n = 0; n < fragment.num_elements; ++n)
        fragment.x[n] = wmma::__float_to_tf32(fragment.x[n]);
    };
    for (int k = 0; k < kDepth; k += 8) {
      wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::col_major> of_a;
      wmma::fragment<wmma::matrix_b, 16, 16, 8, wmma::precision::tf32, wmma::row_major> of_b;
      load(of_a, &a.values[k][row()]);
      for (int n = 0; n < kSquares; ++n) {
        load(of_b, &b.values[k][col(n)]);
        wmma::mma_sync(sums_[n], of_a, of_b, sums_[n]);
      }
    }
  }

  template <class F>
  __device__ void for_each(F f) const {
    __shared__ __align__(32) float tile[kSide][kSide];
    for (int n = 0; n < kSquares; ++n) {
      nvcuda::wmma::store_matrix_sync(&tile[row()][col(n)], sums_[n], kSide,
                                      nvcuda::wmma::mem_row_major);
    }
    __syncthreads();
    for (int n = threadIdx.x; n < kSide * kSide; n += kThreads<kSide>)
      f(n / kSide, n % kSide, tile[n / kSide][n % kSide]);
  }

 private:
  /// Of 16×16, side by side, for each warp.
  static constexpr int kSquares = kSide == 16 ? 1 : 2;
  __device__ static int row() { return threadIdx.x / kWarpSize * kSquares * 16 / kSide * 16; }
  __device__ static int col(int n) { return (threadIdx.x / kWarpSize * kSquares + n) * 16 % kSide; }

  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 8, float> sums_[kSquares];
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

template <class T, int kSide, class Sums>
__global__ void __launch_bounds__(kThreads<kSide>)
    multiply_tile(const __grid_constant__ ProductView product) {
  __shared__ Staged<T, kSide> a, b;
  const ResultTile tile = product.tile(blockIdx.x, kSide);
  DepthWalk walk(product, tile);
  Sums sums;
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
__global__ void multiply_elements(const __grid_constant__ ProductView product, int64_t count,
                                  Floats a, Floats b, Floats c) {
  if (item_index() >= count) return;
  const ResultTile element = product.tile(item_index(), 1);
  const int size = 1 << product.log_size;
  DepthWalk<false> walk(product, element);
  T sum = 0;
  for (Part of_a, of_b; walk.next(size, of_a, of_b) && of_a.rows > 0 && of_b.rows > 0;) {
    for (int k = 0; k < min(size, min(of_a.cols, of_b.cols)); ++k) {
      sum += a.get<T>(of_a.offset + k * product.a.col_stride) *
             b.get<T>(of_b.offset + k * product.b.col_stride);
    }
  }
  write_element(product, element, 0, 0, sum, [&](int64_t at, T value) { c.set(at, value); });
}

template <class T, int kSide>
void multiply_tiles(const Context& context, const ProductView& product) {
  auto kernel = multiply_tile<T, kSide, FusedMultiplyAdds<T, kSide>>;
  if constexpr (std::is_same_v<T, float>) {
    if (tf32_enabled()) kernel = multiply_tile<T, kSide, Tf32Sums<kSide>>;
  }
  launch(context, kernel, {product.tile_count(kSide), kThreads<kSide>}, product);
}

class SparseMatmul : public SparseMatmulKernels {
  Tensor multiply(const SparseProduct& given) const override {
    if (std::max({given.rows, given.cols, given.depth}) > 1 << 30) {
      throw Error("matmul: expected extents of at most 2^30 on CUDA, got " +
                  to_string(Shape{given.rows, given.depth, given.cols}));
    }
    const Context context(given.a.data.device());
    const DType dtype = given.a.data.dtype();
    Tensor c =
        context.allocate(given.out.defined() ? values_shape(given.out)
                                             : Shape{given.batch_count, given.rows, given.cols},
                         dtype);
    if (is_half(dtype) && given.block_size >= 16) {
      multiply_halves(context, given, c);
      return c;
    }
    const ProductView product(context, given, c);
    with_float_type(dtype, [&]<class T>(T) {
      if (given.block_size >= 64) return multiply_tiles<T, 64>(context, product);
      if (given.block_size == 32) return multiply_tiles<T, 32>(context, product);
      if (given.block_size == 16) return multiply_tiles<T, 16>(context, product);
      launch(context, multiply_elements<T>, thread_per_item(product.tile_count(1)), product,
             product.tile_count(1), {context, given.a.data}, {context, given.b.data}, {context, c});
    });
    return c;
  }
};

}  // namespace

const SparseMatmulKernels& sparse_matmul_kernels() {
  static const SparseMatmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda

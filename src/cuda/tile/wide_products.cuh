// Products of f32 and f64 on tensor cores, over a depth of 32 or 16 at a time. Each lane of a quad
// gives a quarter of that. Which ones does not matter, if both sides agree.
#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda::tile {

constexpr int kSliceDepth = 32;
/// Of the right side. That gives four chains of instructions, which cover each other's latency.
constexpr int kSliceWidth = 32;

template <class Scalar, int kDepth = kSliceDepth, int kWidth = kSliceWidth>
using RightSlice = Pack<Scalar, kDepth / 4>[kWidth / 8];

/// Tensor cores read f32 as TF32, which has 11 of its 24 binary digits.
enum class Digits { tf32, all };

/// A warp's 16 rows, as the left side of products.
template <class Scalar, Digits kDigits, int kDepth = kSliceDepth>
class LeftSlice {
 public:
  /// `entry(r, n)` is this lane's n-th in its row r.
  template <class Entry>
  __device__ explicit LeftSlice(Entry entry) {
#pragma unroll
    for (int n = 0; n < kDepth / 2; ++n) {
      const float x = entry(n % 2, n / 2);
      // Unlike `to_tf32` this may lose a NaN, which the low part then has.
      const uint32_t high =
          kDigits == Digits::tf32 ? to_tf32(x) : __float_as_uint(x) + 0x1000 & kHighBits;
      high_[n / 4].quarters[n % 4] = high;
      low_[n / 4].quarters[n % 4] = __float_as_uint(x - __uint_as_float(high));
    }
  }

  /// Adds to the sums from the column `first` and the row `top` on. `b[n]` are this lane's entries
  /// of one among the n-th eight columns.
  template <class Sums, int kEights>
  __device__ void add_product(Sums& sums, int first, const Pack<float, kDepth / 4> (&b)[kEights],
                              int top = 0) const {
    if constexpr (kDigits == Digits::tf32) {
      add(sums, top, first, high_, b, to_tf32);
    } else {
      // Tensor cores drop b's last digits themselves. They also round their sums towards 0, so
      // those are kept short, and take the small terms first.
      const auto high = [](float x) { return __float_as_uint(x); };
      const auto low = [&](float x) { return high(x - __uint_as_float(high(x) & kHighBits)); };
      Accumulator<16, 8 * kEights> part;
      add(part, 0, 0, low_, b, high);
      add(part, 0, 0, high_, b, low);
      add(part, 0, 0, high_, b, high);
      part.for_each([&](float x, int r, int c) { sums.values[top / 8 + r][first / 4 + c] += x; });
    }
  }

 private:
  static constexpr uint32_t kHighBits = 0xFFFFE000;

  template <class Sums, int kEights, class Part>
  __device__ static void add(Sums& sums, int top, int first, const Fragment (&a)[kDepth / 8],
                             const Pack<float, kDepth / 4> (&b)[kEights], Part part) {
#pragma unroll
    for (int k = 0; k < kDepth / 8; ++k) {
#pragma unroll
      for (int n = 0; n < kEights; ++n) {
        const int c = first / 4 + 2 * n;
        mma_tf32(&sums.values[top / 8][c], &sums.values[top / 8 + 1][c], a[k], part(b[n][2 * k]),
                 part(b[n][2 * k + 1]));
      }
    }
  }

  Fragment high_[kDepth / 8];
  Fragment low_[kDepth / 8];
};

template <Digits kDigits, int kDepth>
class LeftSlice<double, kDigits, kDepth> {
 public:
  template <class Entry>
  __device__ explicit LeftSlice(Entry entry) {
#pragma unroll
    for (int n = 0; n < kDepth / 2; ++n) rows_[n % 2][n / 2] = entry(n % 2, n / 2);
  }

  template <class Sums, int kEights>
  __device__ void add_product(Sums& sums, int first, const Pack<double, kDepth / 4> (&b)[kEights],
                              int top = 0) const {
#pragma unroll
    for (int n = 0; n < kEights; ++n) {
#pragma unroll
      for (int k = 0; k < kDepth / 4; ++k) {
        const int c = first / 4 + 2 * n;
        mma_f64(&sums.values[top / 8][c], &sums.values[top / 8 + 1][c], rows_[0][k], rows_[1][k],
                b[n][k]);
      }
    }
  }

 private:
  double rows_[2][kDepth / 4];
};

/// sums += a bᵀ over one slice of the depth. `of_a(r, n)` is this lane's n-th entry in its row r,
/// and `of_b(row, n)` that in a row of b.
template <int kDepth, Digits kDigits, int kRows, int kCols, class Scalar, class Left, class Right>
__device__ void multiply_slices(Accumulator<kRows, kCols, Scalar>& sums, Left of_a, Right of_b) {
  constexpr int kWidth = std::min(kCols, int{kSliceWidth});
#pragma unroll
  for (int top = 0; top < kRows; top += 16) {
    const LeftSlice<Scalar, kDigits, kDepth> left(
        [&](int r, int n) { return of_a(top / 8 + r, n); });
#pragma unroll
    for (int col = 0; col < kCols; col += kWidth) {
      RightSlice<Scalar, kDepth, kWidth> right;
#pragma unroll
      for (int n = 0; n < kWidth / 8; ++n) {
#pragma unroll
        for (int k = 0; k < kDepth / 4; ++k) right[n][k] = of_b(col + sums.row(n), k);
      }
      left.add_product(sums, col, right, top);
    }
  }
}

}  // namespace blksprs::cuda::tile

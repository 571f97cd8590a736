// Products of f32 and f64 on tensor cores, over a depth of 32 at a time. Each lane of a quad gives
// eight entries of the depth. Which ones does not matter, if both sides agree.
#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda::tile {

constexpr int kSliceDepth = 32;
/// Of the right side. That gives four chains of instructions, which cover each other's latency.
constexpr int kSliceWidth = 32;

template <class Scalar>
using RightSlice = Pack<Scalar, 8>[kSliceWidth / 8];

/// Tensor cores read f32 as TF32, which has 11 of its 24 binary digits.
enum class Digits { tf32, all };

/// A warp's 16 rows, as the left side of products.
template <class Scalar, Digits kDigits>
class LeftSlice {
 public:
  /// `entry(r, n)` is this lane's n-th in its row r.
  template <class Entry>
  __device__ explicit LeftSlice(Entry entry) {
#pragma unroll
    for (int n = 0; n < 16; ++n) {
      const float x = entry(n % 2, n / 2);
      // Unlike `to_tf32` this may lose a NaN, which the low part then has.
      const uint32_t high =
          kDigits == Digits::tf32 ? to_tf32(x) : __float_as_uint(x) + 0x1000 & kHighBits;
      high_[n / 4].quarters[n % 4] = high;
      low_[n / 4].quarters[n % 4] = __float_as_uint(x - __uint_as_float(high));
    }
  }

  /// Adds to `kSliceWidth` columns of the sums, from `first` on. `b[n]` are this lane's entries of
  /// one among the n-th eight columns.
  template <class Sums>
  __device__ void add_product(Sums& sums, int first, const RightSlice<float>& b) const {
    if constexpr (kDigits == Digits::tf32) {
      add(sums, first, high_, b, to_tf32);
    } else {
      // Tensor cores drop b's last digits themselves. They also round their sums towards 0, so
      // those are kept short, and take the small terms first.
      const auto high = [](float x) { return __float_as_uint(x); };
      const auto low = [&](float x) { return high(x - __uint_as_float(high(x) & kHighBits)); };
      Accumulator<16, kSliceWidth> part;
      add(part, 0, low_, b, high);
      add(part, 0, high_, b, low);
      add(part, 0, high_, b, high);
      part.for_each([&](float x, int r, int c) { sums.values[r][first / 4 + c] += x; });
    }
  }

 private:
  static constexpr uint32_t kHighBits = 0xFFFFE000;

  template <class Sums, class Part>
  __device__ static void add(Sums& sums, int first, const Fragment (&a)[4],
                             const RightSlice<float>& b, Part part) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int n = 0; n < kSliceWidth / 8; ++n) {
        const int c = first / 4 + 2 * n;
        mma_tf32(&sums.values[0][c], &sums.values[1][c], a[k], part(b[n][2 * k]),
                 part(b[n][2 * k + 1]));
      }
    }
  }

  Fragment high_[4];
  Fragment low_[4];
};

template <Digits kDigits>
class LeftSlice<double, kDigits> {
 public:
  template <class Entry>
  __device__ explicit LeftSlice(Entry entry) {
#pragma unroll
    for (int n = 0; n < 16; ++n) rows_[n % 2][n / 2] = entry(n % 2, n / 2);
  }

  template <class Sums>
  __device__ void add_product(Sums& sums, int first, const RightSlice<double>& b) const {
#pragma unroll
    for (int n = 0; n < kSliceWidth / 8; ++n) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int c = first / 4 + 2 * n;
        mma_f64(&sums.values[0][c], &sums.values[1][c], rows_[0][k], rows_[1][k], b[n][k]);
      }
    }
  }

 private:
  double rows_[2][8];
};

}  // namespace blksprs::cuda::tile

// The norms of normalization.cpp in one pass, with a transformer's residual stream s = x + addend:
//   forward   writes s, y, and n if y's type is narrower than s's, so that s need not be kept
//   backward  adds ds to dx, writes dx in both types, and sums dw and db
//
// Tiling: a thread holds up to four packs of a row, and a row has as many warps as that takes.
// Backward has one block for each multiprocessor, which sums dw and db over its rows; a reduction
// adds the blocks' sums. Only what the next product reads is asked to stay in L2.
#pragma once

#include "cuda/dense/normalization/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

constexpr int kPacks = kHeldPerThread / 4;

using tile::Reuse;
using Statistics = NormStatistics<float>;
template <class E>
using Part = Pack<Pack<E, 4>, kPacks>;
/// A pack of 4, as the loads and stores with cache hints take it.
template <class E>
using Words = std::conditional_t<sizeof(E) == 4, uint4, uint2>;

/// A thread's share of one row. Past the last row it is empty, and still meets the others.
class Share {
 public:
  __device__ Share(const RowShape& shape, int64_t row)
      : start_(row * shape.width), width_(row < shape.rows ? static_cast<int>(shape.width) : 0) {}

  __device__ bool leads() const { return width_ > 0 && threadIdx.x == 0; }

  /// Calls `f(pack, column)`.
  template <class F>
  __device__ void for_each(F f) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      const int col = 4 * (pack * blockDim.x + threadIdx.x);
      if (col < width_) f(pack, col);
    }
  }

  /// Zeros for a null matrix. Nothing is converted here, which would wait for each load in turn.
  template <class E>
  __device__ Part<E> load(const E* matrix) const {
    Part<E> part{};
    if (matrix == nullptr) return part;
    for_each([&](int pack, int col) {
      reinterpret_cast<Words<E>&>(part[pack]) =
          __ldcs(reinterpret_cast<const Words<E>*>(matrix + start_ + col));
    });
    return part;
  }

  template <class E>
  __device__ void store(E* matrix, int col, const Pack<float, 4>& values, Reuse reuse) const {
    if (matrix == nullptr) return;
    auto* target = reinterpret_cast<Words<E>*>(matrix + start_ + col);
    const Pack<E, 4> rounded = convert_pack<E>(values);
    const auto& words = reinterpret_cast<const Words<E>&>(rounded);
    if (reuse == Reuse::none) return __stcs(target, words);
    *target = words;
  }

 private:
  int64_t start_;
  int width_;
};

template <class S, class Y>
__global__ void __launch_bounds__(kMostNormThreads)
    norm_in_registers(RowShape shape, NormCall<S, Y> call) {
  await_last_kernel();
  const Share share(shape, shape.row());
  const Part<S> x = share.load(call.x);
  const Part<Y> addend = share.load(call.addend);
  Part<float> s{};
  float total = 0;
  share.for_each([&](int pack, int col) {
    for (int n = 0; n < 4; ++n) {  // rounded, as backward will find it
      s[pack][n] = convert<S>(convert<float>(x[pack][n]) + convert<float>(addend[pack][n]));
      total += s[pack][n];
    }
    share.store(call.sum, col, s[pack], Reuse::none);
  });
  const auto variance_after_subtracting = [&](float shift) {
    float squares = 0;
    share.for_each([&](int pack, int) {
      for (float& value : s[pack].values) value -= shift, squares += value * value;
    });
    return reduce_row(squares, Plus()) / shape.width;
  };
  float mean = call.centred ? reduce_row(total, Plus()) / shape.width : 0;
  float variance = variance_after_subtracting(mean);
  const bool is_far = is_far_from_zero(mean, variance);
  // Rows of several warps share the block's barriers, so they take this rare branch together.
  if (blockDim.x == kWarpSize ? is_far : __syncthreads_or(is_far)) {
    float left = 0;
    share.for_each([&](int pack, int) {
      for (const float value : s[pack].values) left += value;
    });
    left = reduce_row(left, Plus()) / shape.width;
    const float corrected = is_far ? mean + left : mean;
    variance = variance_after_subtracting(is_far ? corrected - mean : 0);
    mean = corrected;
  }
  const float r = ::rsqrt(variance + call.eps);
  if (share.leads())
    call.statistics[shape.row()] = call.normalized ? Statistics{0, 1, r} : Statistics{mean, r, r};

  share.for_each([&](int pack, int col) {
    for (float& value : s[pack].values) value *= r;
    share.store(call.normalized, col, s[pack], Reuse::none);
    const auto w = load_or<float, 4>(call.weight, col, 1);
    const auto b = load_or<float, 4>(call.bias, col, 0);
    for (int n = 0; n < 4; ++n) s[pack][n] = s[pack][n] * w[n] + b[n];
    share.store(call.y, col, s[pack], Reuse::likely);
  });
}

/// Adds up the parts of the block's rows of threads, into the block's row of `sums`.
__device__ void write_block_sum(const RowShape& shape, const Part<float>& part, float* sums) {
  if (sums == nullptr) return;
  __shared__ __align__(16) float parts[kMostNormThreads * kHeldPerThread];
  __syncthreads();  // the previous call has been read
  Share(shape, 0).for_each([&](int pack, int col) {
    *reinterpret_cast<Pack<float, 4>*>(parts + threadIdx.y * shape.width + col) = part[pack];
  });
  __syncthreads();
  const int threads = blockDim.x * blockDim.y;
  for (int col = threadIdx.y * blockDim.x + threadIdx.x; col < shape.width; col += threads) {
    float total = 0;
    for (int row = 0; row < blockDim.y; ++row) total += parts[row * shape.width + col];
    sums[blockIdx.x * shape.width + col] = total;
  }
}

template <class S, class Y>
__global__ void __launch_bounds__(kMostNormThreads)
    norm_gradient_in_registers(RowShape shape, NormGradientCall<S, Y> call) {
  await_last_kernel();
  Part<float> dweight{};
  Part<float> dbias{};
  const int64_t step = gridDim.x * blockDim.y;
  for (int64_t row = shape.row(); row - threadIdx.y < shape.rows; row += step) {
    const Share share(shape, row);
    const Statistics of_row = call.statistics[min(row, shape.rows - 1)];
    const Part<Y> kept = share.load(call.kept);
    const Part<Y> dy = share.load(call.dy);
    const Part<S> dsum = share.load(call.dsum);
    Part<float> g{};
    float shift = 0;
    float slope = 0;
    share.for_each([&](int pack, int col) {
      const auto w = load_or<float, 4>(call.weight, col, 1);
      for (int n = 0; n < 4; ++n) {
        const float normalized = of_row.normalize(convert<float>(kept[pack][n]));
        const auto incoming = convert<float>(dy[pack][n]);
        dweight[pack][n] += incoming * normalized;
        dbias[pack][n] += incoming;
        shift += g[pack][n] = incoming * w[n];
        slope += g[pack][n] * normalized;
      }
    });
    shift = call.centred ? reduce_row(shift, Plus()) / shape.width : 0;
    slope = reduce_row(slope, Plus()) / shape.width;
    share.for_each([&](int pack, int col) {
      Pack<float, 4> dx = convert_pack<float>(dsum[pack]);
      for (int n = 0; n < 4; ++n) {
        const float normalized = of_row.normalize(convert<float>(kept[pack][n]));
        dx[n] += of_row.inverse_deviation * (g[pack][n] - shift - normalized * slope);
      }
      share.store(call.dx, col, dx, call.rounded ? Reuse::none : Reuse::likely);
      share.store(call.rounded, col, dx, Reuse::likely);
    });
  }
  write_block_sum(shape, dweight, call.dweights);
  write_block_sum(shape, dbias, call.dbiases);
}

}  // namespace blksprs::cuda

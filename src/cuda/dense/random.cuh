// Uniform and normal values, and dropout, as core/kernels/dense/random.hpp defines them.
//
// Tiling: a thread takes the four elements that share one Philox block.
#pragma once

#include "core/runtime/philox.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

template <class T>
__global__ void random_draw(Floats out, int64_t count, bool is_normal, RandomStream random) {
  const int64_t first = item_index() * 4;
  const RandomWords words = random.resolved()(item_index());
  Pack<T, 4> values;
  for (int n = 0; n < 4; ++n) values[n] = static_cast<T>(words[n] >> 8) / (1 << 24);
  if (is_normal) {
    for (int n = 0; n < 4; n += 2) {
      const T radius = ::sqrt(-2 * ::log(1 - values[n]));
      values[n] = radius * ::cospi(2 * values[n + 1]);
      values[n + 1] = radius * ::sinpi(2 * values[n + 1]);
    }
  }
  for (int n = 0; n < 4; ++n) {
    if (first + n < count) out.set(first + n, values[n]);
  }
}

template <class T, int kWidth>
__global__ void dropout(Floats x, int64_t count, RandomStream random, uint32_t threshold,
                        double scale, Floats y) {
  await_last_kernel();
  const int64_t first = item_index() * 4;
  const RandomWords words = random.resolved()(item_index());
#pragma unroll
  for (int start = 0; start < 4; start += kWidth) {
    if (first + start >= count) return;
    auto pack = x.load<T, kWidth>(first + start);
    for (int n = 0; n < kWidth; ++n)
      pack[n] *= words[start + n] < threshold ? 0 : static_cast<T>(scale);
    y.store(first + start, pack);
  }
}

}  // namespace blksprs::cuda

#pragma once

#include <climits>
#include <string>
#include <type_traits>

#include "core/tensor/shape_arithmetic.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

/// On one of an H100's multiprocessors, which keeps 1 KiB of its 228 for each block.
constexpr int blocks_that_fit(size_t shared_bytes) {
  return static_cast<int>(228 * 1024 / (shared_bytes + 1024));
}

/// Enqueues a kernel on the context's stream. An empty grid launches nothing.
template <class... Parameters>
void launch(const Context& context, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  enqueue(context, reinterpret_cast<const void*>(kernel), grid, pointers);
}

/// A grid with a thread for each of `count` items, which `item_index` numbers.
inline Grid thread_per_item(int64_t count) { return {ceil_div(count, kBlockThreads)}; }

__device__ inline int64_t item_index() { return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; }

/// The lanes that `want` one take the places from `next` on, in their order. All move `next` on.
__device__ inline int64_t place_if(bool want, int64_t& next) {
  const unsigned wanting = __ballot_sync(kAllLanes, want);
  const int64_t place = next + __popc(wanting & ((1U << threadIdx.x % kWarpSize) - 1));
  next += __popc(wanting);
  return place;
}

/// Combines the values of each `kLanes` neighbouring lanes; all of them get the result.
template <int kLanes = kWarpSize, class T, class Combine>
__device__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// These two propagate NaN.
struct Larger {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a > b || a != a ? a : b;
  }
};
struct Smaller {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a < b || a != a ? a : b;
  }
};

}  // namespace blksprs::cuda

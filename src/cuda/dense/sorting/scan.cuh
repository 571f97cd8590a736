// y[o, n, i] = the sum of x[o, m, i] over m up to n, or from n on.
//
// Tiling: a warp walks along a row, with four neighbours in each lane. If the axis is short or not
// the last, a thread walks alone. Where that leaves the GPU idle, the axis is cut into chunks: a
// first launch finds their totals, and the second starts each from those before it. What is carried
// along is in f64, since f32 drifts over a long row.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class T>
using Carried = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
__global__ void scan_by_warps(const __grid_constant__ Scan scan) {
  constexpr int kPacks = 4;
  constexpr int kStep = 4 * kWarpSize;
  await_last_kernel();
  const int64_t extent = scan.shape.extent;
  const int64_t warp = item_index() / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (warp >= scan.shape.outer * scan.chunks) return;
  const int64_t chunk = warp % scan.chunks;
  const int64_t end = min((chunk + 1) * scan.chunk_length, extent);
  const int64_t origin = warp / scan.chunks * extent + (scan.from_end ? extent - 1 : 0);
  const auto offset = [&](int64_t n) { return scan.from_end ? origin - n : origin + n; };
  const auto in_order = [&](Pack<T, 4> pack) {
    return scan.from_end ? Pack<T, 4>{pack[3], pack[2], pack[1], pack[0]} : pack;
  };
  const auto start_of_pack = [&](int64_t n) { return offset(scan.from_end ? n + 3 : n); };

  auto* const totals = static_cast<Carried<T>*>(scan.totals) + (warp - chunk);
  Carried<T> carried = 0;
  for (int64_t before = lane; scan.y && before < chunk; before += kWarpSize)
    carried += totals[before];
  if (chunk > 0) carried = reduce_lanes(carried, Plus());
  for (int64_t start = chunk * scan.chunk_length; start < end; start += kPacks * kStep) {
    Pack<T, 4> packs[kPacks] = {};
    scan.x.with_pointer([&]<class Element>(const Element* x) {
      Pack<Element, 4> loaded[kPacks] = {};
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        const int64_t first = start + pack * kStep + 4 * lane;
        if (scan.is_packed && first < end)
          loaded[pack] = *reinterpret_cast<const Pack<Element, 4>*>(x + start_of_pack(first));
        for (int n = 0; n < 4; ++n) {
          if (!scan.is_packed && first + n < end) loaded[pack][n] = x[offset(first + n)];
        }
      }
      for (int pack = 0; pack < kPacks; ++pack) packs[pack] = convert_pack<T>(loaded[pack]);
    });
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (start + pack * kStep >= end) break;
      Pack<T, 4> sums = scan.is_packed ? in_order(packs[pack]) : packs[pack];
      for (int n = 1; n < 4; ++n) sums[n] += sums[n - 1];
      if (!scan.y) {
        carried += sums[3];
        continue;
      }
      const T reached = running_sum(sums[3]);
      const T below = __shfl_up_sync(kAllLanes, reached, 1);
      const auto base = static_cast<T>(carried + (lane == 0 ? 0 : below));
      carried += __shfl_sync(kAllLanes, reached, kWarpSize - 1);
      for (T& sum : sums.values) sum += base;
      const int64_t first = start + pack * kStep + 4 * lane;
      if (scan.is_packed && first < end) scan.y.store(start_of_pack(first), in_order(sums));
      for (int n = 0; n < 4; ++n) {
        if (!scan.is_packed && first + n < end) scan.y.set(offset(first + n), sums[n]);
      }
    }
  }
  if (scan.y) return;
  carried = reduce_lanes(carried, Plus());
  if (lane == 0) totals[chunk] = carried;
}

template <class T>
__global__ void scan_by_threads(const __grid_constant__ Scan scan) {
  constexpr int kAtOnce = 8;
  await_last_kernel();
  const auto [outer, extent, inner] = scan.shape;
  if (item_index() >= outer * scan.chunks * inner) return;
  const int64_t chunk = item_index() / inner % scan.chunks;
  const int64_t end = min((chunk + 1) * scan.chunk_length, extent);
  const int64_t origin = item_index() / inner / scan.chunks * extent * inner + item_index() % inner;
  const auto offset = [&](int64_t n) {
    return origin + (scan.from_end ? extent - 1 - n : n) * inner;
  };

  auto* const total = static_cast<Carried<T>*>(scan.totals) + item_index();
  Carried<T> carried = 0;
#pragma unroll 8
  for (int64_t back = scan.y ? chunk : 0; back > 0; --back) carried += total[-back * inner];
  for (int64_t start = chunk * scan.chunk_length; start < end; start += kAtOnce) {
    T terms[kAtOnce];
    scan.x.with_pointer([&](const auto* x) {
      for (int n = 0; n < kAtOnce; ++n) terms[n] = convert<T>(x[offset(min(start + n, end - 1))]);
    });
    for (int n = 0; n < kAtOnce && start + n < end; ++n) {
      carried += terms[n];
      if (scan.y) scan.y.set(offset(start + n), static_cast<T>(carried));
    }
  }
  if (!scan.y) *total = carried;
}

}  // namespace blksprs::cuda

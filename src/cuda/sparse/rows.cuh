// Over the stored entries x of a row: their sum, their maximum, and
//   y = exp(x - max x) / sum(exp(x - max x))      dx = y (dy - sum(dy y))
//
// Tiling: a warp for each row (warp_row.cuh), in packs of 16 bytes. Softmax holds the start of the
// row in registers, 1,536 entries of f32, and reads only the rest of a longer one again. A lane
// adds up the sums of its packs in f64, since f32 drifts over a long row.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/sparse/arguments.cuh"
#include "cuda/sparse/warp_row.cuh"

namespace blksprs::cuda {

__device__ float exponential(float x) { return __expf(x); }
__device__ double exponential(double x) { return ::exp(x); }

/// A bit for each entry of the pack that is not padding.
template <int kWidth>
__device__ uint32_t real_bits(const StoredRow& row, int64_t entry) {
  return (1U << max(min(row.real - entry, int64_t{kWidth}), int64_t{0})) - 1;
}

/// The pack in the compute type, with `absent` where its bit is not set.
template <class T, class Stored, int kWidth>
__device__ Pack<T, kWidth> masked(const Pack<Stored, kWidth>& pack, uint32_t bits, T absent) {
  auto result = convert_pack<T>(pack);
  for (int n = 0; n < kWidth; ++n) result[n] = bits >> n & 1 ? result[n] : absent;
  return result;
}

template <class T, int kWidth, class Combine = Plus>
__device__ T folded(const Pack<T, kWidth>& pack, Combine combine = {}) {
  T total = pack[0];
  for (int n = 1; n < kWidth; ++n) total = combine(total, pack[n]);
  return total;
}

template <class Stored, int kWidth>
__global__ void sparse_reduce_rows(LayoutView layout, int64_t count, bool maximum, const Stored* x,
                                   ComputeType<Stored>* y) {
  using T = ComputeType<Stored>;
  if (warp_row_index() >= count) return;
  const StoredRow row(layout, warp_row_index());
  if (row.row >= layout.rows) return;
  const T neutral = maximum ? -INFINITY : 0;
  const auto combine = [=](auto a, auto b) { return maximum ? Larger()(a, b) : a + b; };
  double own = neutral;
  row.for_each_pack<kWidth>([&](int64_t entry) {
    const auto pack = masked(row.pack<kWidth>(x, entry), real_bits<kWidth>(row, entry), neutral);
    own = combine(own, double{folded(pack, combine)});
  });
  const T total = reduce_lanes(static_cast<T>(own), combine);
  if (threadIdx.x % kWarpSize == 0) y[row.batch * layout.rows + row.row] = total;
}

/// From `entry` on, a bit for each that is visible.
__device__ uint32_t visible_bits(const Visibility& visibility, const StoredRow& row,
                                 int64_t entry) {
  const auto [indices, masks] = visibility;
  const int64_t mask = indices == nullptr ? PlannedTile::kFull : indices[row.block_of(entry)];
  if (mask == PlannedTile::kFull) return ~0U;
  const int col = row.col_in_block(entry);
  return masks[(((mask << row.log_size) + row.within) << max(row.log_size - 6, 0)) + col / 64] >>
         col % 64;
}

/// Without a pattern and without padding, it needs no masks, which are most of its instructions.
template <class Stored, int kWidth, bool kIsMasked>
__global__ void __launch_bounds__(kBlockThreads, kIsMasked || sizeof(Stored) == 8 ? 1 : 3)
    sparse_softmax_rows(LayoutView layout, int64_t count, Visibility visibility, const Stored* x,
                        Stored* y) {
  using T = ComputeType<Stored>;
  constexpr int kHeld = kWidth == 8 ? 6 : 12;
  if (warp_row_index() >= count) return;
  const StoredRow row(layout, warp_row_index());
  const auto scores_of = [&](const Pack<Stored, kWidth>& pack, auto entry) {
    if (!kIsMasked || (visibility.indices == nullptr && row.real == row.stored))
      return convert_pack<T>(pack);
    return masked(pack, real_bits<kWidth>(row, entry) & visible_bits(visibility, row, entry),
                  T(-INFINITY));
  };
  // Calls `f(n, first entry)` for the packs that are held.
  const auto held_entries = static_cast<int>(min(row.stored, int64_t{kHeld * kWarpSize * kWidth}));
  const auto for_each_held = [&](auto f) {
#pragma unroll
    for (int n = 0; n < kHeld; ++n) {
      if (row.pack_start<kWidth>(n) < held_entries) f(n, row.pack_start<kWidth>(n));
    }
  };
  // Calls `f(scores, first entry)` for the others.
  const auto for_each_other = [&](auto f) {
    row.for_each_pack<kWidth>(
        [&](auto entry) { f(scores_of(row.pack<kWidth>(x, entry), entry), entry); }, kHeld);
  };

  Pack<Stored, kWidth> loaded[kHeld];  // all loads first, so that they are in flight together
  for_each_held([&](int n, auto entry) { loaded[n] = row.pack<kWidth>(x, entry); });
  Pack<T, kWidth> held[kHeld];
  T largest = -INFINITY;
  const auto find_largest = [&](const Pack<T, kWidth>& pack, auto) {
    for (const T score : pack.values) largest = ::fmax(largest, score);
  };
  for_each_held(
      [&](int n, auto entry) { find_largest(held[n] = scores_of(loaded[n], entry), entry); });
  for_each_other(find_largest);
  largest = reduce_lanes(largest, Larger());

  const auto weights_of = [&](Pack<T, kWidth> pack) {
    for (T& score : pack.values) score = score == -INFINITY ? 0 : exponential(score - largest);
    return pack;
  };
  T of_held = 0;
  for_each_held([&](int n, auto) { of_held += folded(held[n] = weights_of(held[n])); });
  double own = of_held;
  for_each_other([&](const Pack<T, kWidth>& scores, auto) { own += folded(weights_of(scores)); });
  const T inverse = 1 / reduce_lanes(static_cast<T>(own), Plus());

  const auto write = [&](Pack<T, kWidth> weights, auto entry) {
    for (T& weight : weights.values) weight = weight == 0 ? 0 : weight * inverse;
    row.pack<kWidth>(y, entry) = convert_pack<Stored>(weights);
  };
  for_each_held([&](int n, auto entry) { write(held[n], entry); });
  for_each_other(
      [&](const Pack<T, kWidth>& scores, auto entry) { write(weights_of(scores), entry); });
}

template <class Stored, int kWidth>
__global__ void sparse_softmax_gradient(LayoutView layout, int64_t count, const Stored* y,
                                        const Stored* dy, Stored* dx) {
  using T = ComputeType<Stored>;
  if (warp_row_index() >= count) return;
  const StoredRow row(layout, warp_row_index());
  double own = 0;
  row.for_each_pack<kWidth>([&](int64_t entry) {
    auto products = convert_pack<T>(row.pack<kWidth>(y, entry));
    const auto incoming = convert_pack<T>(row.pack<kWidth>(dy, entry));
    for (int n = 0; n < kWidth; ++n) products[n] *= products[n] == 0 ? 0 : incoming[n];
    own += folded(products);
  });
  const T total = reduce_lanes(static_cast<T>(own), Plus());
  row.for_each_pack<kWidth>([&](int64_t entry) {
    auto pack = convert_pack<T>(row.pack<kWidth>(y, entry));
    const auto incoming = convert_pack<T>(row.pack<kWidth>(dy, entry));
    for (int n = 0; n < kWidth; ++n) pack[n] *= pack[n] == 0 ? 0 : incoming[n] - total;
    row.pack<kWidth>(dx, entry) =
        convert_pack<Stored>(masked(pack, real_bits<kWidth>(row, entry), T{0}));
  });
}

}  // namespace blksprs::cuda

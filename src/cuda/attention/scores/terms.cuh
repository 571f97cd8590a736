// Before a pass on tensor cores: each term of the score, for each head and each query, key or
// distance. After a backward pass: the terms' gradients, times their derivatives, added to those of
// the tables. An entry that no visible pair has used has a gradient of 0, and is passed over.
//
// Tiling: a thread takes an entry of all the terms of one place, and the grid's layers the places.
#pragma once

#include "cuda/attention/scores/score.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class Score>
struct TermEntry : PairVariables<float>, Unchecked {
  __device__ TermEntry(const Score& of, uint32_t all_heads)
      : TermEntry(of, static_cast<Place>(blockIdx.y), all_heads) {}

  template <Place kPlace, class T, int kWord>
  __device__ void store(Term<kPlace, T, kWord>, T value) const {
    if (exists) of.template word<T*, kWord>()[index] = value;
  }

  template <int kWord>
  __device__ float gradient() const {
    return exists ? sums_of<float, kWord>(of).total(index) : 0;
  }

  /// For the whole warp. Its neighbouring entries often go to one element, such as a bucket.
  template <int kWord>
  __device__ void pass_on(float gradient, float slope, int64_t offset) const {
    float share = gradient == 0 || offset < 0 ? 0 : gradient * slope;
    if (__all_sync(kAllLanes, offset == __shfl_sync(kAllLanes, offset, 0))) {
      share = reduce_lanes(share, Plus());
      if (tile::lane_index() > 0) return;
    }
    sums_of<float, kWord>(of).add(offset, share);
  }

  const Score& of;
  Place place;
  int64_t index = item_index();
  bool exists;

 private:
  __device__ TermEntry(const Score& of, Place place, uint32_t all_heads)
      : PairVariables(of, min(item_index() / of.entries(place), all_heads - int64_t{1}), 0, 0),
        of(of),
        place(place),
        exists(index < int64_t{all_heads} * of.entries(place)) {
    const int64_t within = index % of.entries(place);
    const int64_t distance = within - of.padded_keys;
    query =
        min(place == Place::distance ? max(distance, int64_t{0}) : within, of.queries - int64_t{1});
    key = min(place == Place::distance ? max(-distance, int64_t{0}) : within, of.keys - int64_t{1});
  }
};

template <class Score>
__global__ void attention_tabulate(const __grid_constant__ Score score, uint32_t all_heads) {
  await_last_kernel();
  TermEntry<Score> entry(score, all_heads);
  if (entry.exists) score.tabulate(entry);
}

template <class Score>
__global__ void attention_untabulate(const __grid_constant__ Score score, uint32_t all_heads) {
  await_last_kernel();
  TermEntry<Score> entry(score, all_heads);
  if (__any_sync(kAllLanes, entry.exists)) score.untabulate(entry);
}

/// Moves the exact parts of a table's gradient into its values.
template <class Scalar>
__global__ void attention_round_exact_sums(Scalar* values, void* exact, int64_t count) {
  const Sums<Scalar, true> sums{values, static_cast<FixedPoint*>(exact)};
  if (const int64_t n = item_index(); n < count) values[n] = sums.total(n);
}

}  // namespace blksprs::cuda

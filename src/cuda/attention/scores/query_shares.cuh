// What one query adds to the gradients of the tables and the bias, pair by pair. One thread does
// it.
#pragma once

#include "cuda/attention/scores/score.cuh"

namespace blksprs::cuda {

template <class Scalar, class Target>
struct QueryShare;

template <class Scalar, int kIndex, int kWord>
struct QueryShare<Scalar, Target<Place::pair, kIndex, kWord>> {
  template <class Score, class Scored>
  __device__ void add(const Score& score, const Scored& scored, Scalar ds, uint32_t, int, int) {
    const auto [slope, offset] = scored.partials[kIndex];
    run.add(sums_of<Scalar, kWord>(score), offset, ds * slope);
  }
  template <class Score>
  __device__ void end(const Score& score) const {
    run.end(sums_of<Scalar, kWord>(score));
  }

  Run<Scalar> run;
};

template <class Scalar, int kIndex, int kWord>
struct QueryShare<Scalar, Target<Place::bias, kIndex, kWord>> {
  template <class Score, class Scored>
  __device__ void add(const Score& score, const Scored& scored, Scalar ds, uint32_t head, int query,
                      int key) {
    using Bias = typename Score::Bias;
    const int64_t at = score.dbias_offsets(head, query, key);
    if (at < 0) return;
    const Scalar share = ds * scored.partials[kIndex].slope;
    if (score.dbias_is_shared) {
      atomicAdd(static_cast<Scalar*>(score.dbias) + at, share);
    } else {
      static_cast<Bias*>(score.dbias)[at] = convert<Bias>(share);
    }
  }
  __device__ void end(const ScoreArguments&) const {}
};

template <class Scalar, class Targets>
struct QueryShares;

template <class Scalar, class... Targets>
struct QueryShares<Scalar, List<Targets...>> : QueryShare<Scalar, Targets>... {
  /// Takes the score, what it gave for a pair, the pair's ds, and its head, query and key.
  template <class... Arguments>
  __device__ void add(const Arguments&... arguments) {
    (QueryShare<Scalar, Targets>::add(arguments...), ...);
  }
  template <class Score>
  __device__ void end(const Score& score) const {
    (QueryShare<Scalar, Targets>::end(score), ...);
  }
};

}  // namespace blksprs::cuda

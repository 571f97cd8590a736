// Choosing among the instances of a tensor-core kernel.
#pragma once

#include <limits>
#include <vector>

#include "core/settings.hpp"
#include "cuda/attention/arguments.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda {

/// A block owns kRows rows of the plan, split evenly among its warps, and visits kCols columns at a
/// time. Only a general kernel has dropout; the largest tiles have no registers to spare for it.
template <int kTileRows, int kTileCols, int kWarpCount>
struct Tiling {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpRows = kRows / kWarps;
  static constexpr bool kGeneral = kRows <= 64;
};

template <class Arguments>
struct Candidate {
  void (*kernel)(Arguments);
  TileShape shape;
  int threads;
  int shared_bytes;
  bool general;
  /// Pairs in a unit of time, relative to the other candidates, on long causal rows on an H100.
  double speed;

  Grid grid(const Schedule& schedule, unsigned layers = 1) const {
    return {schedule.blocks(), dim3(threads), static_cast<size_t>(shared_bytes), layers};
  }
};

/// The candidate that covers the pattern soonest: large tiles are faster for each pair, and small
/// ones waste fewer. They are listed from the largest down.
template <class Arguments>
Candidate<Arguments> choose(const Context& context, const AttentionProblem& problem, PlanRows rows,
                            std::vector<Candidate<Arguments>> candidates) {
  const int most_shared = context.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int forced = forced_attention_tile();
  std::erase_if(candidates, [&](const auto& candidate) {
    return candidate.shared_bytes > most_shared ||
           (problem.dropout.active() && !candidate.general) ||
           (forced > 0 && candidate.shape.rows > forced);
  });
  if (forced > 0) return candidates.front();
  const auto cost = [&](const auto& candidate) {
    const int64_t tiles = planned_tile_estimate(problem.pattern, rows, candidate.shape);
    return static_cast<double>(tiles) * candidate.shape.rows * candidate.shape.cols /
           candidate.speed;
  };
  return *std::min_element(candidates.begin(), candidates.end(),
                           [&](const auto& a, const auto& b) { return cost(a) < cost(b); });
}

/// Calls `f.template operator()<T, kSize>()` with the element type and the head size that holds
/// both q's and v's. Narrower heads are padded with zeros on their way into shared memory.
template <class F>
void with_head_type(const AttentionProblem& problem, F f) {
  const int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  with_half_type(problem.q.dtype(), [&]<class T>(T) {
    if (size <= 64) return f.template operator()<T, 64>();
    if (size <= 128) return f.template operator()<T, 128>();
    return f.template operator()<T, 256>();
  });
}

}  // namespace blksprs::cuda

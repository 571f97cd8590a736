// What the kernels of choice.cuh, ranking.cuh and gates.cuh are passed.
#pragma once

#include "cuda/attention/arguments.cuh"

namespace blksprs::cuda {

constexpr TileShape choice_tile(int element_bytes) { return {64, element_bytes == 2 ? 128 : 64}; }

/// What a row of tiles has scores for.
struct alignas(16) Extent {
  uint32_t pack;
  int first_query;
  int begin;
  int end;
};

/// The scores of some rows of tiles, which are counted over all packs.
template <class Scalar = void>
struct ScoreRows {
  /// [rows of tiles, height, pitch].
  Scalar* scores;
  Extent* extents;
  int64_t pitch;
  /// Fewer than a tile's rows if there are fewer queries.
  int height;
};

template <class T = void>
struct ChoiceScoring {
  /// Its v is k's remainder, if k has one.
  AttentionInputs<T> in;
  Schedule schedule;
  uint32_t first_task;
  uint32_t pack_heads;
  Divisor splits;
};

template <class Scalar = void>
struct ChoiceRanking {
  ScoreRows<Scalar> rows;
  int64_t row_count;
  int queries;
  int rows_per_block;
  int span;
  /// Room for each row's blocks, of the same pitch. Null where each row of k is a block.
  Scalar* pooled;
  const int32_t* always;
  int always_count;
  int32_t* chosen;
  int count;
};

}  // namespace blksprs::cuda

// The order in which blocks take the rows of a plan.
#pragma once

#include "core/kernels/attention/attention.cuh"
#include "core/pattern/tiles.cuh"
#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// A block's work: one row of tiles of one head.
struct Task {
  uint32_t head;
  int row;
  int tile_count;
  const PlannedTile* tiles;

  /// Past the end it gives a tile that lies outside the matrix, and shows nothing.
  __device__ PlannedTile tile(int index) const {
    return index < tile_count ? tiles[index] : PlannedTile{-1, PlannedTile::kHidden};
  }

  /// The n-th of `count` about equal parts of the list.
  __device__ Task part(uint32_t n, uint32_t count) const {
    const auto start = [&](uint64_t index) { return static_cast<int>(index * tile_count / count); };
    return {head, row, start(n + 1) - start(n), tiles + start(n)};
  }
};

/// For sums in a fixed order: of each `group` of neighbouring heads, `at_once` share a launch.
struct HeadTurns {
  uint32_t group = 1;
  uint32_t at_once = 1;
};

/// Heads go one after the other, so that each stays in L2, and their longest rows first. So that
/// the grid ends on short rows, there are two exceptions: the outliers of all heads come before
/// anything else, and the last few heads go side by side.
class Schedule {
 public:
  /// A multiprocessor works on about `resident_rows` rows of tiles at once.
  Schedule(const Context& context, const AttentionProblem& problem, PlanRows rows, TileShape shape,
           int resident_rows);

  constexpr int64_t task_count() const { return int64_t{heads_} * rows_per_head_; }
  constexpr uint32_t heads() const { return heads_; }
  constexpr uint32_t rows_per_head() const { return rows_per_head_; }
  constexpr uint32_t outliers() const { return outliers_; }

  /// Takes the heads from the last to the first. A pass then starts on what the pass before it has
  /// left in L2, and ends on what the next one starts with.
  void descend() { descends_ = true; }

  /// Calls `launch(schedule)` for the heads of each turn.
  template <class Launch>
  void in_turns(HeadTurns turns, Launch launch) const {
    for (uint32_t first = 0; first < turns.group; first += turns.at_once) {
      Schedule turn = *this;
      turn.turns_ = {turns.group, std::min(turns.at_once, turns.group - first)};
      turn.first_in_group_ = first;
      turn.heads_ = heads_ / turns.group * turn.turns_.at_once;
      turn.last_heads_ = std::min(last_heads_, turn.heads_);
      launch(turn);
    }
  }

  /// The n-th of its heads.
  __device__ uint32_t head(uint32_t n) const {
    if (turns_.group == 1) [[likely]]
      return n;
    asm volatile("");  // or the divisions would be done in any case
    return n / turns_.at_once * turns_.group + first_in_group_ + n % turns_.at_once;
  }

  __device__ Task task(uint32_t index) const {
    uint32_t head = index % heads_;
    uint32_t rank = index / heads_;
    if (rank >= outliers_) {
      const uint32_t ordinary = rows_per_head_ - outliers_;
      index -= outliers_ * heads_;
      const uint32_t first_head = min(index / ordinary, heads_ - last_heads_);
      const uint32_t together = first_head < heads_ - last_heads_ ? 1 : last_heads_;
      index -= first_head * ordinary;
      head = first_head + index % together;
      rank = outliers_ + index / together;
    }
    return task(this->head(descends_ ? heads_ - 1 - head : head), rank);
  }

  /// The `rank`-th longest row of a head.
  __device__ Task task(uint32_t head, uint32_t rank) const {
    const PlannedRow row = rows_[pattern_batch_(head) * rows_per_head_ + rank];
    return {head, row.row, row.tile_count, tiles_ + row.first_tile};
  }

  /// A head's `rank`-th longest row, or past the last an empty row below the matrix.
  __device__ Task task_or_empty(uint32_t head, uint32_t rank) const {
    return rank < rows_per_head_ ? task(head, rank)
                                 : Task{head, static_cast<int>(rank), 0, nullptr};
  }

  /// The n-th word of a row of a tile's mask.
  __device__ uint64_t mask_word(PlannedTile tile, TileShape shape, int row, int n = 0) const {
    if (tile.mask < 0) return tile.mask == PlannedTile::kFull ? ~uint64_t{0} : 0;
    return __ldg(masks_ + int64_t{tile.mask} * shape.mask_words() +
                 (row * shape.words_per_row() + n));
  }

 private:
  const PlannedRow* rows_;
  const PlannedTile* tiles_;
  const uint64_t* masks_;
  BatchMap pattern_batch_;
  uint32_t rows_per_head_;
  uint32_t heads_;
  HeadTurns turns_;
  uint32_t first_in_group_ = 0;
  uint32_t outliers_;
  uint32_t last_heads_;
  bool descends_ = false;
};

}  // namespace blksprs::cuda

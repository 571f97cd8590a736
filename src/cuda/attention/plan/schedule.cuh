// The order in which blocks take the rows of a plan.
#pragma once

#include "core/kernels/attention/attention.cuh"
#include "core/pattern/tiles.cuh"
#include "cuda/tile/batch_offsets.cuh"
#include "cuda/tile/divisor.cuh"

namespace blksprs::cuda {

/// A block's work: one row of tiles of one head, or one split of such a row.
struct Task {
  uint32_t head;
  int row;
  int tile_count;
  const PlannedTile* tiles;
  uint32_t split = 0;

  /// Past the end it gives a tile that lies outside the matrix, and shows nothing.
  __device__ PlannedTile tile(int index) const {
    return index < tile_count ? tiles[index] : PlannedTile{-1, PlannedTile::kHidden};
  }

  /// The n-th of `count` about equal splits of the list.
  template <class Count>
  __device__ Task part(uint32_t n, const Count& count) const {
    const uint32_t shorter = static_cast<uint32_t>(tile_count) / count;
    const uint32_t longer_ones = static_cast<uint32_t>(tile_count) % count;
    return {head, row, static_cast<int>(shorter + (n < longer_ones)),
            tiles + n * shorter + min(n, longer_ones), n};
  }
};

/// For sums in a fixed order: of each `group` of neighbouring heads, `at_once` share a launch.
struct HeadTurns {
  uint32_t group = 1;
  uint32_t at_once = 1;
};

/// How else than one for one a kernel can take rows as tasks.
struct Sharing {
  /// The nanoseconds that a block needs for one number of the rows that it visits: keys and values,
  /// or queries and dO. If it is given, long rows that are too few to fill the GPU are split.
  double pace = 0;
  /// Whether a task by keys may take its row in all the heads of a group, which spares their sums.
  bool joins_groups = false;
};

/// Heads go one after the other, so that each stays in L2, and their longest rows first. So that
/// the grid ends on short rows, there are two exceptions: the outliers of all heads come before
/// anything else, and the last few heads go side by side.
class Schedule {
 public:
  /// A multiprocessor works on about `resident_rows` rows of tiles at once.
  Schedule(const Context& context, const AttentionProblem& problem, PlanRows rows, TileShape shape,
           int resident_rows, Sharing sharing = {});

  constexpr int64_t task_count() const { return int64_t{heads()} * rows_per_head_ * splits(); }
  constexpr uint32_t splits() const { return splits_.value(); }
  constexpr uint32_t heads() const { return heads_.value(); }
  constexpr uint32_t rows_per_head() const { return rows_per_head_; }
  constexpr uint32_t outliers() const { return outliers_; }
  /// A task of several has the first of them as its head.
  constexpr uint32_t heads_in_task() const { return heads_in_task_; }

  /// Takes the heads from the last to the first. A pass then starts on what the pass before it has
  /// left in L2, and ends on what the next one starts with.
  void descend() { descends_ = true; }

  /// Calls `launch(schedule)` for the heads of each turn.
  template <class Launch>
  void in_turns(HeadTurns turns, Launch launch) const {
    if (heads_in_task_ > 1) return launch(*this);
    for (uint32_t first = 0; first < turns.group; first += turns.at_once) {
      Schedule turn = *this;
      turn.group_ = turns.group;
      turn.at_once_ = std::min(turns.at_once, turns.group - first);
      turn.first_in_group_ = first;
      turn.heads_ = heads() / turns.group * turn.at_once_.value();
      turn.last_heads_ = std::min(last_heads_.value(), turn.heads());
      launch(turn);
    }
  }

  /// Calls `f` on the start of each of the plan's tables that is not empty.
  template <class F>
  __device__ void for_each_table(F f) const {
    const void* const tables[] = {rows_, tiles_, masks_};
    for (const void* table : tables) {
      if (table != nullptr) f(table);
    }
  }

  /// The n-th of its heads.
  __device__ uint32_t head(uint32_t n) const {
    return n / at_once_ * group_ + first_in_group_ + n % at_once_;
  }

  __device__ Task task(uint32_t index) const {
    const uint32_t split = index % splits_;
    index = index / splits_;
    uint32_t head = index % heads_;
    uint32_t rank = index / heads_;
    if (rank >= outliers_) {
      index -= outliers_ * heads();
      const uint32_t first_together = heads() - last_heads_.value();
      const uint32_t first_head = min(index / ordinary_rows_, first_together);
      index -= first_head * ordinary_rows_.value();
      head = first_head < first_together ? first_head : first_head + index % last_heads_;
      rank = outliers_ + (first_head < first_together ? index : index / last_heads_);
    }
    return task(this->head(descends_ ? heads() - 1 - head : head), rank).part(split, splits_);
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
  uint32_t rows_per_head_;
  uint32_t outliers_;
  Divisor ordinary_rows_;
  Divisor heads_;
  Divisor last_heads_;
  Divisor splits_;
  uint32_t heads_in_task_ = 1;
  // Of each `group_` heads, it has `at_once_` from the `first_in_group_` on.
  uint32_t group_ = 1;
  uint32_t first_in_group_ = 0;
  Divisor at_once_;
  bool descends_ = false;
  BatchOffsets pattern_batch_;
};

}  // namespace blksprs::cuda

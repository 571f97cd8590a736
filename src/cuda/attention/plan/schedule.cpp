#include "cuda/attention/plan/schedule.cuh"

#include <cmath>

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/pattern_node.hpp"
#include "cuda/attention/plan/planner.hpp"

namespace blksprs::cuda {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

/// A pass's rows of tiles, and their times in microseconds.
class Load {
 public:
  Load(const AttentionProblem& problem, const TilePlan& plan, PlanRows rows, TileShape shape,
       double resident, double pace)
      : resident_(resident),
        rows_(real(problem.all_heads() * plan.rows_per_batch)),
        // Narrow heads are bound by their softmax.
        width_(real(std::max<int64_t>(problem.k.size(3) + problem.v.size(3), 192))),
        numbers_(rows_ * shape.rows * width_),
        tile_(pace * width_ * shape.cols / 1000) {
    const int64_t cols = (rows == PlanRows::queries ? problem.k : problem.q).size(2);
    mean_ = tile_ * real(planned_tile_estimate(problem.pattern, rows, shape)) /
            real(node_of(problem.pattern).batch.numel() * plan.rows_per_batch);
    longest_ = std::min(mean_ * plan.spread, tile_ * real(ceil_div(cols, shape.cols)));
  }

  uint32_t best_splits() const {
    constexpr double kShortest = 2;
    constexpr double kMostSplits = 256;
    const double shortest = std::max({evenly(), kShortest, tile_});
    const double splits = std::clamp(std::floor(longest_ / shortest), 1.0, kMostSplits);
    const bool gains = longest_ - longest_ / splits > kLaunches + numbers_ * 2 * kPerNumber;
    return gains ? static_cast<uint32_t>(splits) : 1;
  }

  bool gains_by_joining(double group, double splits) const {
    // The grid ends about half a task after it would if all blocks had the same work.
    const auto time = [&](double heads) {
      const double waves = rows_ / heads / resident_;
      return std::max(heads * longest_, waves > 1 ? evenly() + heads * mean_ / 2 : 0);
    };
    // Sums are cleared, added to by each head, and read.
    const double summing = kLaunches + numbers_ * (1 + 2 / group) * kPerNumber;
    // Joined heads crowd each other out of L2, and leave spare warps without chores.
    constexpr double kSlowing = 1.08;
    return kSlowing * time(group) < time(1 / splits) + summing;
  }

 private:
  /// Of what follows a pass whose tasks leave only shares, and for moving a number of those.
  static constexpr double kLaunches = 4;
  static constexpr double kPerNumber = 2.5e-6;

  double evenly() const { return rows_ * mean_ / resident_; }

  double resident_;
  double rows_;
  double width_;
  double numbers_;
  double tile_;
  double mean_;
  double longest_;
};

bool can_join_groups(const AttentionProblem& problem) {
  // Kernels count the queries of a task's heads in 32 bits.
  return problem.group() > 1 && problem.group() * (problem.q.size(2) + 128) <= INT32_MAX &&
         problem.group_shares_pattern();
}

}  // namespace

Schedule::Schedule(const Context& context, const AttentionProblem& problem, PlanRows rows,
                   TileShape shape, int resident_rows, Sharing sharing)
    : heads_(problem.all_heads()), pattern_batch_(problem.pattern_batch) {
  const TilePlan plan = plan_for(context, problem.pattern, rows, shape);
  rows_ = context.use<PlannedRow>(plan.rows);
  tiles_ = context.use<PlannedTile>(plan.tiles);
  masks_ = context.use<uint64_t>(plan.masks);
  rows_per_head_ = static_cast<uint32_t>(plan.rows_per_batch);
  outliers_ = static_cast<uint32_t>(plan.outliers);
  ordinary_rows_ = std::max(rows_per_head_ - outliers_, 1U);
  const double resident = resident_rows * context.multiprocessors();
  const bool may_join = sharing.joins_groups && can_join_groups(problem);
  if (sharing.pace > 0 && (may_join || 2 * real(task_count()) <= plan.spread * resident)) {
    const Load load(problem, plan, rows, shape, resident, sharing.pace);
    splits_ = load.best_splits();
    if (may_join && load.gains_by_joining(real(problem.group()), splits())) {
      heads_in_task_ = group_ = static_cast<uint32_t>(problem.group());
      heads_ = heads() / heads_in_task_;
      splits_ = 1;
    }
  }
  // About enough heads to keep every multiprocessor busy for as long as their longest row takes.
  last_heads_ =
      static_cast<int64_t>(std::clamp<double>(plan.spread * resident / rows_per_head_, 1, heads()));
}

}  // namespace blksprs::cuda

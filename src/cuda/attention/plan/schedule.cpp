#include "cuda/attention/plan/schedule.cuh"

#include "core/kernels/attention/attention.hpp"
#include "cuda/attention/plan/planner.hpp"

namespace blksprs::cuda {

Schedule::Schedule(const Context& context, const AttentionProblem& problem, PlanRows rows,
                   TileShape shape, int resident_rows)
    : pattern_batch_(problem.pattern_batch), heads_(static_cast<uint32_t>(problem.all_heads())) {
  const TilePlan plan = plan_for(context, problem.pattern, rows, shape);
  rows_ = context.use<PlannedRow>(plan.rows);
  tiles_ = context.use<PlannedTile>(plan.tiles);
  masks_ = context.use<uint64_t>(plan.masks);
  rows_per_head_ = static_cast<uint32_t>(plan.rows_per_batch);
  outliers_ = static_cast<uint32_t>(plan.outliers);
  // About enough heads to keep every multiprocessor busy for as long as their longest row takes.
  const double resident = resident_rows * context.attribute(cudaDevAttrMultiProcessorCount);
  last_heads_ =
      static_cast<uint32_t>(std::clamp<double>(plan.spread * resident / rows_per_head_, 1, heads_));
}

}  // namespace blksprs::cuda

#include "cuda/attention/hopper/query_gradients.hpp"

#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaQueryGradients<>, AnyScore> kByQueries(
    "cuda/attention/hopper/query_gradients.cuh", "attention_query_gradients_wgmma",
    attention_catalogue, kTiled);
const Listed kListed{&kByQueries};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kByQueries(kind.dtype, kind.size, tile.rows, tile.cols, kind.score);
}

}  // namespace

Variant query_gradient_variant(const AttentionKind& kind, TileShape tile) {
  return variant(kind, tile);
}

void write_query_gradients(const Context& context, const ScoredProblem& problem, TileShape tile,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq) {
  const auto kernel = variant(AttentionKind::of(problem), tile);
  const Tensor counter = task_counter(context);
  WgmmaQueryGradients<> args{tensor_map(context, problem.q, {tile.rows, 64}),
                             tensor_map(context, dout, {tile.rows, 64}),
                             tensor_map(context, out, {tile.rows, 64}),
                             tensor_map(context, problem.k, {tile.cols, 64}),
                             tensor_map(context, problem.v, {tile.cols, 64}),
                             {context, problem, PlanRows::queries, tile,
                              loaded(context, kernel).footprint.blocks, counter},
                             vectors.view(),
                             {context, dq}};
  Schedule& schedule = args.tasks.schedule;
  schedule.descend();
  schedule.for_heads(problem.heads_take_turns(), [&] {
    launch(context, kernel, early(persistent_grid(context, kernel, schedule.task_count())), args,
           problem.parameter());
  });
}

}  // namespace blksprs::cuda::hopper

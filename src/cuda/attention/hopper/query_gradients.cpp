#include "cuda/attention/hopper/query_gradients.hpp"

#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaQueryGradients<>> kByQueries("cuda/attention/hopper/query_gradients.cuh",
                                                   "attention_query_gradients_wgmma",
                                                   variants_in<backward_kernels>, kTiled);
const Listed kListed{&kByQueries};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kByQueries(kind.dtype, kind.size, tile.rows, tile.cols);
}

}  // namespace

Variant query_gradient_variant(const AttentionKind& kind, TileShape tile) {
  return variant(kind, tile);
}

void write_query_gradients(const Context& context, const AttentionProblem& problem, TileShape tile,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq) {
  const auto kernel = variant(AttentionKind::of(problem), tile);
  const Tensor counter = task_counter(context);
  TaskSource tasks(context, problem, PlanRows::queries, tile,
                   loaded(context, kernel).footprint.blocks, counter);
  tasks.schedule.descend();
  launch(context, kernel, early(persistent_grid(context, kernel, tasks.schedule.task_count())),
         {tensor_map(context, problem.q, {tile.rows, 64}),
          tensor_map(context, dout, {tile.rows, 64}),
          tensor_map(context, out, {tile.rows, 64}),
          tensor_map(context, problem.k, {tile.cols, 64}),
          tensor_map(context, problem.v, {tile.cols, 64}),
          tasks,
          vectors.view(),
          {context, dq},
          static_cast<float>(problem.scale)});
}

}  // namespace blksprs::cuda::hopper

#include "core/kernels/attention/selection.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/selected/choice_arguments.cuh"
#include "cuda/attention/selected/entries.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/tile/aligned_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

Variants usual_scorings(int capability);

constexpr Kernel<ChoiceScoring<>, ScoreRows<>, AnyScore> kScore(
    "cuda/attention/selected/choice.cuh", "selection_score", usual_scorings, kTiled);
constexpr Kernel<ChoiceRanking<>> kRank(
    "cuda/attention/selected/ranking.cuh", "selection_rank", [](int) {
      return every({wide_floats(), {kWarpSize, 2 * kBlockThreads}});
    });
const Listed kListed{&kScore, &kRank};

auto scoring(DType dtype, int64_t size, bool has_remainder, const ScoreType& score,
             bool has_wgmma) {
  // A panel has two lines of 128 bytes, unless one holds a head and is deep enough for a product.
  const int line = 128 / element_size(dtype);
  const int panel = size <= line && dtype != DType::f64 ? line : 2 * line;
  return kScore(dtype, panel, static_cast<int>(ceil_div(size, panel)), has_remainder ? 2 : 1,
                has_wgmma && is_half(dtype) && !score.traits.is_heavy, score);
}

/// MoBA's.
Variants usual_scorings(int capability) {
  Variants all;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int size : {64, 128})
      all.push_back(scoring(dtype, size, is_half(dtype), ScoreType::plain(dtype, false),
                            capability == kHopper));
  }
  return all;
}

/// k's remainder, if there is one, stands in for v.
AttentionProblem scores_of(const ChoiceProblem& choice) {
  AttentionProblem own = choice.scores;
  own.k = readable(own.k);
  own.v = choice.k_remainder.defined() ? choice.k_remainder : own.k;
  return with_aligned_rows(own);
}

class Selection : public SelectionKernels {
  Tensor sorted(const Tensor& blocks, int64_t block_count, int64_t count) const override {
    return selected::sorted_blocks(blocks, block_count, count);
  }

  void choose(const ChoiceProblem& choice, const Tensor& chosen) const override {
    constexpr int64_t kRoom = 256 << 20;
    constexpr int64_t kStepsOfBlock = 16;
    constexpr int64_t kLongestForWarp = 4096;
    const Context context(chosen.device());
    const ScoredProblem problem(context, scores_of(choice), is_half(choice.scores.q.dtype()));
    const DType dtype = problem.q.dtype();
    const DType scalar = compute_type(dtype);
    const TileShape tile = choice_tile(element_size(dtype));
    const int64_t queries = problem.q.size(2);
    const int64_t keys = problem.k.size(2);
    const int threads = keys <= kLongestForWarp ? kWarpSize : 2 * kBlockThreads;
    const auto score = scoring(dtype, problem.q.size(3), choice.k_remainder.defined(),
                               problem.type(), uses_hopper(context));
    load_together(context, std::array<Variant, 2>{score, kRank(scalar, threads)});

    problem.tabulate();

    const bool pools = choice.rows_per_block > 1 || choice.span > 1;
    const int64_t pitch = round_up(std::max(keys, choice.block_count()), tile.cols);
    const int64_t height = std::min<int64_t>(queries, tile.rows);
    const int64_t all_tasks = chosen.size(0) * ceil_div(queries, tile.rows);
    const int64_t together =
        std::clamp<int64_t>(kRoom / (height * pitch * element_size(scalar)), 1, all_tasks);
    const Tensor scores = context.allocate({together, height, pitch}, scalar);
    const Tensor pooled = pools ? allocate_like(scores) : Tensor();
    const Tensor extents =
        context.allocate({together, sizeof(Extent) / sizeof(int32_t)}, DType::i32);
    const ScoreRows<> rows{context.use(scores), context.use<Extent>(extents), pitch,
                           static_cast<int>(height)};
    const Schedule schedule(context, problem, PlanRows::queries, tile, 1);
    const int64_t wanted_blocks = int64_t{8} * context.multiprocessors();

    for (int64_t first = 0; first < all_tasks; first += together) {
      const int64_t tasks = std::min(together, all_tasks - first);
      // With few tiles each, the blocks that need the same queries run together, and find them in
      // L2.
      const int64_t tiles = ceil_div(keys, tile.cols);
      const int64_t splits = std::min(
          std::max(ceil_div(wanted_blocks, tasks), tiles * choice.pack_heads / kStepsOfBlock),
          tiles);
      launch(context, score, early({tasks * splits}),
             {{context, problem},
              schedule,
              static_cast<uint32_t>(first),
              static_cast<uint32_t>(choice.pack_heads),
              splits},
             rows, problem.parameter());
      const int block = std::max(threads, kBlockThreads);
      launch(
          context, kRank(scalar, threads),
          early({ceil_div(tasks * height, block / threads), static_cast<unsigned>(block)}),
          {rows, tasks * height, static_cast<int>(queries), static_cast<int>(choice.rows_per_block),
           static_cast<int>(choice.span), context.use_if_defined(pooled),
           context.use<int32_t>(choice.always), static_cast<int>(choice.always.size(1)),
           context.use<int32_t>(chosen), static_cast<int>(chosen.size(2))});
    }
  }
};

}  // namespace

const SelectionKernels& selection_kernels() {
  static const Selection kernels;
  return kernels;
}

}  // namespace blksprs::cuda

// Picks the tensor-core kernel for a call.
#include <algorithm>
#include <array>
#include <climits>
#include <type_traits>

#include "blksprs/runtime.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/settings.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/tuning.hpp"

namespace blksprs::cuda::tensor_cores {
namespace {

template <class Pass>
constexpr bool kIsForward = std::is_same_v<Pass, TiledForward>;

/// The faster ones first. The last serves every GPU.
template <class Pass>
constexpr std::array<Family<Pass>*, 3> kFamilies{hopper::backward_sweeps, hopper::backward_kernels,
                                                 ampere::backward_kernels};
template <>
constexpr std::array<Family<TiledForward>*, 3> kFamilies<TiledForward>{
    hopper::forward_sweeps, hopper::forward_kernels, ampere::forward_kernels};

/// Those that can take the call, from the most rows in a block down.
template <class Pass>
Kernels<Pass> usable_kernels(const Context& context, const AttentionKind& kind) {
  const int forced = thread_settings().tile;
  Kernels<Pass> usable;
  for (Family<Pass>* family : std::span(kFamilies<Pass>).last(uses_hopper(context) ? 3 : 1)) {
    // A later family only adds smaller blocks.
    const int fewest_rows = usable.empty() ? INT_MAX : usable.back().block_rows;
    for (const auto& kernel : family(kind, context.capability())) {
      if (kernel.block_rows >= fewest_rows || (forced != 0 && kernel.block_rows > forced)) continue;
      // Where rows must take turns, a second pass over the same tiles is always faster.
      if (is_deterministic() && !usable.empty() && usable.back().block_rows == kernel.block_rows)
        usable.pop_back();
      usable.push_back(kernel);
    }
  }
  return usable;
}

/// For one head.
template <class Pass>
int64_t blocks_at_once(const TiledKernel<Pass>& kernel, int64_t rows, int64_t cols) {
  if (kernel.adds_to_dq && is_deterministic()) return 1;
  const bool has_pass_by_cols = !kIsForward<Pass> && !kernel.adds_to_dq;
  return ceil_div(has_pass_by_cols ? std::min(rows, cols) : rows, kernel.block_rows);
}

/// Large tiles are faster for each pair. Small ones waste fewer, and fill the GPU sooner.
template <class Pass>
double microseconds(const Context& context, const ScoredProblem& problem,
                    const TiledKernel<Pass>& kernel) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t rows = (kIsForward<Pass> ? problem.q : problem.k).size(2);
  const int64_t cols = (kIsForward<Pass> ? problem.k : problem.q).size(2);
  const double heads = real(problem.all_heads());
  const double size = AttentionKind::of(problem).size;
  const double tile_rows = heads * real(ceil_div(rows, kernel.tile.rows));
  const double tiles =
      heads / real(node_of(problem.pattern).batch.numel()) *
      real(planned_tile_estimate(
          problem.pattern, kIsForward<Pass> ? PlanRows::queries : PlanRows::keys, kernel.tile));

  // Starting and finishing a row costs about as much as a tile.
  const double pairs = (tiles + tile_rows) * kernel.tile.rows * kernel.tile.cols;
  double time = pairs * size * (kIsForward<Pass> ? 4 : 10) / (kernel.teraflops * 1e6);
  const double blocks = heads * real(ceil_div(rows, kernel.block_rows));
  if (kernel.sweeps > 0)
    time = std::max(time, kernel.sweeps * blocks * real(cols) * size * 4 / kL2BytesPerMicrosecond);
  const double resident =
      context.attribute(cudaDevAttrMultiProcessorCount) * std::max(128.0 / kernel.block_rows, 1.0);
  constexpr double kLeastMicrosecondsPerBlock = 2;
  return std::max(time, blocks / resident * kLeastMicrosecondsPerBlock) *
         std::max(resident / (heads * real(blocks_at_once(kernel, rows, cols))), 1.0);
}

/// The kernels that are worth a thought for one pass of a call.
template <class Pass>
class Choice {
 public:
  Choice(const Context& context, const ScoredProblem& problem, const AttentionKind& kind)
      : context_(context),
        problem_(problem),
        kind_(kind),
        kernels_(usable_kernels<Pass>(context, kind_)) {
    if (thread_settings().tile > 0) kernels_ = {kernels_.front()};
  }

  Variants kernels_to_compile() const {
    return kernels_to_try(contenders([](const TiledKernel<Pass>&) {}));
  }

  /// Returns the tile of the kernel that ran.
  template <class... Tensors>
  TileShape run_best(const Tensors&... tensors) const {
    TileShape tile{};
    const auto run = [&](const TiledKernel<Pass>& kernel) {
      kernel.run(context_, problem_, tile = kernel.tile, tensors...);
    };
    const Tuned pass = kIsForward<Pass> ? Tuned::attention_forward : Tuned::attention_backward;
    run_fastest(context_,
                {.kind = {static_cast<int64_t>(pass), kind_.size,
                          reinterpret_cast<intptr_t>(&kind_.score), uses_hopper(context_)},
                 .extents = {problem_.all_heads(), problem_.q.size(2), problem_.k.size(2)}},
                contenders(run));
    return tile;
  }

 private:
  /// They refer to `run`.
  template <class Run>
  std::vector<Contender> contenders(const Run& run) const {
    std::vector<Contender> all;
    all.reserve(kernels_.size());
    for (const auto& kernel : kernels_) {
      all.push_back({kernels_.size() > 1 ? microseconds(context_, problem_, kernel) : 0,
                     [&] { run(kernel); }, [&] { return kernel.variants(kind_, kernel.tile); }});
    }
    // Timing would wait for the GPU, which a pattern that was made there promises not to do. And
    // each trial would add to the score's gradients.
    if (node_of(problem_.pattern).gpu_plans || (!kIsForward<Pass> && kind_.score.traits.learns))
      return {std::ranges::min(all, {}, &Contender::microseconds)};
    return all;
  }

  const Context& context_;
  const ScoredProblem& problem_;
  AttentionKind kind_;
  Kernels<Pass> kernels_;
};

/// The first call of a kind compiles its backward's kernels beside its own, to wait only once.
void compile_both_passes(const Context& context, const ScoredProblem& problem) {
  const AttentionKind forward = AttentionKind::of(problem);
  const AttentionKind backward =
      problem.score.learns() ? AttentionKind::of(problem, ScoreType::of(problem, true)) : forward;
  const CacheKey key{static_cast<int64_t>(backward.dtype), backward.size,
                     reinterpret_cast<intptr_t>(&backward.score)};
  per_device<Cache<bool>>(context).get(key, [&] {
    load_together(context,
                  joined({Choice<TiledForward>(context, problem, forward).kernels_to_compile(),
                          Choice<TiledBackward>(context, problem, backward).kernels_to_compile(),
                          ScoredProblem::kernels(forward.score, forward.dtype),
                          ScoredProblem::kernels(backward.score, backward.dtype),
                          {redo_kernel(backward)}}));
    return true;
  });
}

template <class Pass>
Variants kernels_of_pass(const AttentionKind& kind, int capability) {
  Variants all;
  for (Family<Pass>* family : kFamilies<Pass>) {
    for (const auto& kernel : family(kind, capability))
      all = joined({all, kernel.variants(kind, kernel.tile)});
  }
  return all;
}

}  // namespace

Variants kernels_for(const AttentionKind& kind, Direction direction, int capability) {
  if (direction == Direction::backward)
    return joined({kernels_of_pass<TiledBackward>(kind, capability), {redo_kernel(kind)}});
  return joined({kernels_of_pass<TiledForward>(kind, capability),
                 kind.score.traits.drops ? Variants() : Variants{decode_kernel(kind)}});
}

void forward(const Context& context, const ScoredProblem& problem,
             const AttentionOutputs& results) {
  if (decodes(problem)) return decode(context, problem, results);
  if (problem.for_backward) compile_both_passes(context, problem);
  problem.tabulate();
  Choice<TiledForward>(context, problem, AttentionKind::of(problem)).run_best(results);
}

void backward(const Context& context, const ScoredProblem& problem, const AttentionOutputs& results,
              const AttentionOutputs& incoming, const AttentionGradients& gradients) {
  problem.tabulate();
  const TileShape tile = Choice<TiledBackward>(context, problem, AttentionKind::of(problem))
                             .run_best(results, incoming, gradients);
  redo_gradients(context, problem, tile, results, incoming, gradients);
}

}  // namespace blksprs::cuda::tensor_cores

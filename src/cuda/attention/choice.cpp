// Picks the kernel for a call.
#include <algorithm>
#include <array>
#include <climits>
#include <type_traits>

#include "blksprs/runtime.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/lasting.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/tuning.hpp"

namespace blksprs::cuda {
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

template <class Pass>
TiledKernel<Pass> streamed_kernel(const AttentionKind& kind) {
  if constexpr (kIsForward<Pass>) {
    return streamed::forward_kernel(kind);
  } else {
    return streamed::backward_kernel(kind);
  }
}

/// Those that can take the call, from the most rows in a block down.
template <class Pass>
Kernels<Pass> find_usable_kernels(const Context& context, const AttentionKind& kind) {
  const int forced = thread_settings().tile;
  const int families = !is_half(kind.dtype) ? 0 : uses_hopper(context) ? 3 : 1;
  Kernels<Pass> usable;
  for (Family<Pass>* family : std::span(kFamilies<Pass>).last(families)) {
    // A later family only adds smaller blocks.
    const int fewest_rows = usable.empty() ? INT_MAX : usable.back().block_rows;
    for (const auto& kernel : family(kind, context.capability())) {
      if (kernel.block_rows >= fewest_rows || (forced != 0 && kernel.block_rows > forced)) continue;
      if (!(is_deterministic() ? kernel.adds_to_dq : kernel.only_if_deterministic))
        usable.push_back(kernel);
    }
  }
  if (usable.empty()) usable.push_back(streamed_kernel<Pass>(kind));
  if (forced > 0) usable.resize(1);
  return usable;
}

/// They are remembered, since finding them would be a tenth of a small call's time on the host.
template <class Pass>
const Kernels<Pass>& usable_kernels(const Context& context, const AttentionKind& kind) {
  const std::array<int64_t, 10> key{static_cast<int64_t>(kind.dtype),
                                    kind.head.size,
                                    kind.head.value_size,
                                    reinterpret_cast<intptr_t>(&kind.score),
                                    kind.takes_tf32,
                                    kind.has_uneven_rows,
                                    context.capability(),
                                    uses_hopper(context),
                                    thread_settings().tile,
                                    is_deterministic()};
  static const Lasting<std::array<int64_t, 10>, Kernels<Pass>> known;
  return known.get(key, [&] { return find_usable_kernels<Pass>(context, kind); });
}

/// For one head.
template <class Pass>
int64_t blocks_at_once(const TiledKernel<Pass>& kernel, int64_t rows, int64_t cols) {
  const bool has_pass_by_cols = !kIsForward<Pass> && !kernel.adds_to_dq;
  return ceil_div(has_pass_by_cols ? std::min(rows, cols) : rows, kernel.block_rows);
}

/// Large tiles are faster for each pair. Small ones waste fewer, and fill the GPU sooner.
template <class Pass>
double microseconds(const Context& context, const ScoredProblem& problem, HeadSizes head,
                    const TiledKernel<Pass>& kernel) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t rows = (kIsForward<Pass> ? problem.q : problem.k).size(2);
  const int64_t cols = (kIsForward<Pass> ? problem.k : problem.q).size(2);
  const double heads = real(problem.all_heads());
  const double size = (head.size + head.value_size) / 2.0;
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
  const double rows_at_once = head.larger() > 128 ? 64 : 128;
  const double resident =
      context.multiprocessors() * std::max(rows_at_once / kernel.block_rows, 1.0);
  constexpr double kLeastMicrosecondsPerBlock = 2;
  time = std::max(time, blocks / resident * kLeastMicrosecondsPerBlock);
  const double unsplit =
      time * std::max(resident / (heads * real(blocks_at_once(kernel, rows, cols))), 1.0);
  constexpr double kMicrosecondsToSplit = 10;
  return kernel.splits ? std::min(unsplit, 1.3 * time + kMicrosecondsToSplit) : unsplit;
}

/// The kernels that are worth a thought for one pass of a call.
template <class Pass>
class Choice {
 public:
  Choice(const Context& context, const ScoredProblem& problem, const AttentionKind& kind)
      : context_(context),
        problem_(problem),
        kind_(kind),
        kernels_(usable_kernels<Pass>(context, kind_)) {}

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
                {.kind = {static_cast<int64_t>(pass), kind_.head.size, kind_.head.value_size,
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
      all.push_back({kernels_.size() > 1 ? microseconds(context_, problem_, kind_.head, kernel) : 0,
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
  const Kernels<Pass>& kernels_;
};

/// Beside those that it chooses.
Variants helpers_of(const AttentionKind& kind, Direction direction) {
  Variants all = ScoredProblem::kernels(kind.score, kind.dtype);
  if (direction == Direction::forward) return all;
  return joined({all, {redo_kernel(kind), GradientSums::finishing_kernel(kind.dtype)}});
}

/// The first pass of a kind compiles its kernels side by side, to wait only once. If backward is
/// likely to follow, forward does that for both.
void compile_together(const Context& context, const ScoredProblem& problem, Direction direction) {
  const AttentionKind own = AttentionKind::of(problem);
  const bool is_forward = direction == Direction::forward;
  const AttentionKind backward = is_forward && problem.score.learns()
                                     ? AttentionKind::of(problem, ScoreType::of(problem, true))
                                     : own;
  const CacheKey key{static_cast<int64_t>(own.dtype),
                     own.head.size,
                     own.head.value_size,
                     reinterpret_cast<intptr_t>(&backward.score),
                     thread_settings().tile,
                     4 * own.has_uneven_rows + 2 * is_deterministic() + own.takes_tf32};
  per_device<Cache<bool>>(context).get(key, [&] {
    Variants all = joined({Choice<TiledBackward>(context, problem, backward).kernels_to_compile(),
                           helpers_of(backward, Direction::backward)});
    if (is_forward) {
      all =
          joined({all, helpers_of(own, Direction::forward),
                  Choice<TiledForward>(context, problem, own.forward_part()).kernels_to_compile()});
    }
    load_together(context, all);
    return true;
  });
}

template <class Pass>
Variants kernels_of_pass(const AttentionKind& kind, int capability) {
  Variants all;
  const auto add = [&](const TiledKernel<Pass>& kernel) {
    all = joined({all, kernel.variants(kind, kernel.tile)});
  };
  for (Family<Pass>* family : std::span(kFamilies<Pass>).last(is_half(kind.dtype) ? 3 : 0)) {
    for (const auto& kernel : family(kind, capability)) add(kernel);
  }
  if (all.empty()) add(streamed_kernel<Pass>(kind));
  return all;
}

void run_forward_part(const Context& context, const ScoredProblem& problem,
                      const AttentionOutputs& results) {
  if (decodes(problem)) return decode(context, problem, results);
  Choice<TiledForward>(context, problem, AttentionKind::of(problem)).run_best(results);
}

}  // namespace

Variants kernels_for(const AttentionKind& kind, Direction direction, int capability) {
  if (direction == Direction::backward)
    return joined({kernels_of_pass<TiledBackward>(kind, capability), helpers_of(kind, direction)});
  const AttentionKind part = kind.forward_part();
  Variants all = joined({kernels_of_pass<TiledForward>(part, capability),
                         helpers_of(kind, direction),
                         {merge_kernel(part)}});
  if (is_half(kind.dtype) && !kind.score.traits.drops) all.push_back(decode_kernel(part));
  return all;
}

void run_forward(const Context& context, const ScoredProblem& problem,
                 const AttentionOutputs& results) {
  if (problem.for_backward && !decodes(problem))
    compile_together(context, problem, Direction::forward);
  problem.tabulate();
  const int64_t cols = problem.v.size(3);
  const int64_t width = AttentionKind::of(problem).forward_part().head.value_size;
  if (cols <= width) return run_forward_part(context, problem, results);
  ScoredProblem part = problem;
  for (int64_t end = width; end < cols + width; end += width) {
    // The last part may overlap the one before, so that one kernel serves all.
    const int64_t first = std::min(end, cols) - width;
    part.v = slice_view(problem.v, 3, first, width);
    run_forward_part(context, part,
                     {slice_view(results.out, 3, first, width), results.log_sum_exp});
  }
}

void run_backward(const Context& context, const ScoredProblem& problem,
                  const AttentionOutputs& results, const AttentionOutputs& incoming,
                  const AttentionGradients& gradients) {
  compile_together(context, problem, Direction::backward);
  problem.tabulate();
  const TileShape tile = Choice<TiledBackward>(context, problem, AttentionKind::of(problem))
                             .run_best(results, incoming, gradients);
  if (!problem.is_part) redo_gradients(context, problem, tile, results, incoming, gradients);
}

}  // namespace blksprs::cuda

#include "cuda/attention/scores/terms.hpp"

#include <algorithm>

#include "blksprs/runtime.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/attention/scores/terms.cuh";
/// No built-in score has terms.
Variants none(int) { return {}; }
constexpr Kernel<AnyScore, uint32_t> kTabulate(kFile, "attention_tabulate", none);
constexpr Kernel<AnyScore, uint32_t> kUntabulate(kFile, "attention_untabulate", none);
constexpr Kernel<void*, void*, int64_t> kRoundExact(kFile, "attention_round_exact_sums",
                                                    [](int) { return every({wide_floats()}); });
const Listed kListed{&kRoundExact};

/// Of a FixedPoint.
constexpr int64_t kExactWords = 4;

Factor factor_of(double value) { return {value, static_cast<float>(value)}; }

ScoreArguments arguments_of(const Context& context, const AttentionProblem& problem,
                            const Tensor& dbias) {
  const auto padded = [](int64_t length) {
    return static_cast<uint32_t>(round_up(length, ScoreArguments::kPadding));
  };
  ScoreArguments arguments{factor_of(problem.scale),
                           factor_of(problem.dropout.scale),
                           {problem.dropout, problem.q.size(2), problem.key_count()},
                           static_cast<uint32_t>(problem.q.size(1)),
                           static_cast<int>(problem.q.size(2)),
                           static_cast<int>(problem.key_count()),
                           padded(problem.q.size(2)),
                           padded(problem.key_count())};
  if (const AnyTensor& bias = problem.score.bias; bias.defined()) {
    arguments.bias = context.use(bias.values());
    arguments.bias_offsets = {context, problem, bias.values()};
  }
  if (dbias.defined()) {
    arguments.dbias = context.use(dbias);
    arguments.dbias_offsets = {context, problem, dbias};
    arguments.dbias_is_shared = problem.score.bias_is_shared();
  }
  return arguments;
}

}  // namespace

PairOffsets::PairOffsets(const Context& context, const AttentionProblem& problem,
                         const Tensor& values) {
  const ScoreFunction& score = problem.score;
  const Shape own = leading(score.bias.shape(), 2);
  Shape strides = leading(values.strides(), 2);
  if (score.bias.is_sparse()) {
    layout_ = {context, score.bias.sparse().layout()};
    strides = contiguous_strides(own);
  }
  batch_ =
      BatchOffsets(StridedLoop<1>(score.batch, {broadcast_strides(own, strides, score.batch)}));
  pitch_ = values.strides()[values.dim() - 2];
}

ScoredProblem::ScoredProblem(const Context& context, AttentionProblem problem, bool has_terms,
                             const ScoreGradients& gradients)
    : AttentionProblem(std::move(problem)),
      dsinks(gradients.dsinks),
      context_(context),
      type_(ScoreType::of(*this, gradients.any())) {
  static_cast<ScoreArguments&>(parameter_) = arguments_of(context, *this, gradients.dbias);
  if (type_.may_fault) parameter_.faults = per_device<IndexFaults>(context).channel(context);
  std::vector<const void*> addresses(type_.term_values(static_cast<int>(type_.terms.size())));
  for (int n = 0; n < std::ssize(gradients.dtables); ++n) {
    const Tensor& sums = gradients.dtables[n];
    if (!sums.defined()) continue;
    addresses[ScoreType::table_sums(n)] = context.use(sums);
    // An element of a small table may get millions of shares, too many for f32's own tolerance.
    const bool is_small = sums.numel() <= all_heads() * (q.size(2) + k.size(2));
    if (!type_.traits.may_sum_exactly || !(is_deterministic() || is_small)) continue;
    exact_sums_.emplace_back(sums, context.allocate_zeros({sums.numel(), kExactWords}, DType::i64));
    addresses[ScoreType::table_sums(n) + 1] = context.use(exact_sums_.back().second);
  }
  if (has_terms && type_.traits.has_terms) add_terms(addresses);

  const std::vector<uint64_t> words =
      words_for(context, type_.words, score.formula.numbers, score.formula.tables, addresses);
  std::copy_n(words.begin(), std::min<size_t>(words.size(), kMostNearWords), parameter_.near);
  if (words.size() <= kMostNearWords) return;
  words_ = context.upload_constant(words.data(), words.size() * sizeof(uint64_t));
  parameter_.all = context.use<uint64_t>(words_);
}

void ScoredProblem::add_terms(std::vector<const void*>& addresses) {
  struct Part {
    int address;
    int64_t bytes;
  };
  std::vector<Part> values;
  std::vector<Part> sums;
  for (int n = 0; n < std::ssize(type_.terms); ++n) {
    const auto [place, dtype, learns] = type_.terms[n];
    const int64_t entries = all_heads() * parameter_.entries(place);
    values.push_back({type_.term_values(n), entries * element_size(dtype)});
    if (!learns) continue;
    sums.push_back({type_.term_sums(n), entries * element_size(DType::f32)});
    if (type_.traits.may_sum_exactly)
      sums.push_back({type_.term_sums(n) + 1, entries * kExactWords * element_size(DType::i64)});
  }
  const auto place = [&](const std::vector<Part>& parts, auto allocate) {
    int64_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes;
    Tensor memory = (context_.*allocate)({bytes / 4}, DType::f32);
    const auto* next = context_.use<const std::byte>(memory);
    for (const Part& part : parts) addresses[part.address] = std::exchange(next, next + part.bytes);
    return memory;
  };
  terms_ = place(values, &Context::allocate);
  if (!sums.empty()) term_sums_ = place(sums, &Context::allocate_zeros);
}

HeadTurns ScoredProblem::turns_for_bias() const {
  const bool is_ordered = parameter_.dbias_is_shared && is_deterministic();
  return {is_ordered ? static_cast<uint32_t>(all_heads()) : 1};
}

Grid ScoredProblem::term_grid() const {
  Grid grid = early({});
  for (const ScoreType::Term& term : type_.terms) {
    grid.blocks =
        std::max(grid.blocks, thread_per_item(all_heads() * parameter_.entries(term.place)).blocks);
    grid.layers = std::max(grid.layers, static_cast<unsigned>(term.place) + 1);
  }
  return grid;
}

void ScoredProblem::tabulate() const {
  if (terms_.defined()) launch(context_, kTabulate(type_), term_grid(), parameter_, all_heads());
}

void ScoredProblem::finish_gradients() const {
  if (term_sums_.defined())
    launch(context_, kUntabulate(type_), term_grid(), parameter_, all_heads());
  for (const auto& [values, exact] : exact_sums_) {
    launch(context_, kRoundExact(values.dtype()), thread_per_item(values.numel()),
           context_.use(values), context_.use(exact), values.numel());
  }
}

Variants ScoredProblem::kernels(const ScoreType& type, DType dtype) {
  Variants all;
  if (is_half(dtype) && type.traits.has_terms) all.push_back(kTabulate(type));
  if (is_half(dtype) && std::ranges::any_of(type.terms, &ScoreType::Term::learns))
    all.push_back(kUntabulate(type));
  if (type.traits.may_sum_exactly) all.push_back(kRoundExact(compute_type(dtype)));
  return all;
}

}  // namespace blksprs::cuda

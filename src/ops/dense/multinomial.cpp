// Drawing by weights, and by logits.
#include <bit>

#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/sorting.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kMultinomialOp = "multinomial";

Expr is_allowed(const Expr& weight) { return (weight >= 0) & (weight < INFINITY); }

/// The middle of the step that a uniform f32 number stands for, so never 0.
Expr above_zero(const Expr& uniform) { return uniform + 0x1p-25; }

// These take a matrix, and give -1 in a row that is not allowed.

/// Each choice runs a race, at a rate of its weight, and the first arrivals are taken.
Tensor without_replacement(const Tensor& weights, int64_t count) {
  const auto earliness = [](const Expr& weight, const Expr& uniform) {
    const Expr time = minimum(-log1p(-above_zero(uniform)), 18);
    return where(is_allowed(weight), log(weight) - log(time), NAN);
  };
  const Tensor early = fuse(earliness, weights, Tensor::rand(weights.shape(), weights.device()));
  const TopK first = topk(early, count);
  return fuse([](const Expr& own, const Expr& place) { return where(own > -INFINITY, place, -1); },
              first.values, first.indices);
}

/// A binary search in the running sums.
Tensor with_replacement(const Tensor& weights, int64_t count) {
  const int64_t choices = weights.size(1);
  const Tensor sums = cumsum(
      fuse([](const Expr& weight) { return where(is_allowed(weight), weight, NAN).to(DType::f64); },
           weights));
  const auto search = [&](const Expr& row, const Expr& uniform) {
    const Expr total = lookup(sums, row, choices - 1);
    const Expr goal = above_zero(uniform.to(DType::f64)) * total;
    Expr below = 0;
    for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(choices))); step > 0;
         step /= 2) {
      const Expr next = minimum(below + step, choices);
      below = where(lookup(sums, row, next - 1) < goal, next, below);
    }
    return where((total > 0) & (total < INFINITY), below, -1).to(DType::i64);
  };
  const Tensor rows = Tensor::arange(weights.size(0), {DType::i64, weights.device()}).unsqueeze(1);
  return fuse(search, rows, Tensor::rand({weights.size(0), count}, weights.device()));
}

}  // namespace

template <class>
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement) {
  const OpScope scope(kMultinomialOp, weights);
  check_floating(kMultinomialOp, "weights", weights);
  check_min_rank(kMultinomialOp, "weights", weights, 1);
  check_positive(kMultinomialOp, "count", count);
  const int64_t choices = weights.size(-1);
  if (choices < (replacement ? 1 : count))
    fail(kMultinomialOp, "cannot draw {} of {} choices", count, choices);
  const NoGrad no_grad;
  const Tensor drawn =
      (replacement && count > 1 ? with_replacement : without_replacement)(as_rows(weights), count);
  // A bad row is reported as a bad index is, without waiting for the GPU.
  const Tensor any =
      strided_view(filled({}, 0, DType::boolean, weights.device()), {1, choices, 1}, {0, 0, 0});
  backend(weights.device())
      .indexing.gather(
          "multinomial: a row has a weight that is negative or not finite, or too few above zero",
          any, reshaped(drawn, {1, drawn.numel(), 1}));
  return reshaped(drawn, concatenated(leading(weights.shape(), 1), {count}));
}
template BLKSPRS_EXPORTED Tensor multinomial(const Tensor&, int64_t, bool);

template <class>
Tensor sample_tokens(const Tensor& logits, const SamplingOptions& options) {
  constexpr auto kSample = "sample_tokens";
  const OpScope scope(kSample, logits);
  check_floating(kSample, "logits", logits);
  check_min_rank(kSample, "logits", logits, 1);
  check_positive(kSample, "the vocabulary", logits.size(-1));
  check_non_negative(kSample, "temperature", options.temperature);
  check_positive(kSample, "top_k", options.top_k.value_or(1));
  const bool is_share = options.top_p > 0 && options.top_p <= 1;  // NaN is not
  if (!is_share) fail(kSample, "expected a top_p above 0 and at most 1, got {}", options.top_p);
  const NoGrad no_grad;
  const int64_t count = std::min(options.top_k.value_or(INT64_MAX), logits.size(-1));
  if (options.temperature < std::numeric_limits<float>::min()) return argmax(logits, -1);

  const bool is_cut = count < logits.size(-1) || options.top_p < 1;
  const TopK candidates = is_cut ? topk(logits, count) : TopK{logits, {}};
  const auto weight_of = [&](const Expr& logit) {
    const Expr exact = logit.to(compute_type(logits.dtype()));
    return exp((exact - amax(exact, -1, true)) / options.temperature);
  };
  Tensor weights = fuse(weight_of, candidates.values);
  if (options.top_p < 1) {
    const auto unless_late = [&](const Expr& weight, const Expr& so_far, const Expr& total) {
      return where(so_far - weight > options.top_p * total, 0, weight);
    };
    const Tensor sums = cumsum(weights);
    weights = fuse(unless_late, weights, sums, sums.slice(-1, count - 1, count));
  }
  const Tensor drawn = multinomial(weights);
  return (is_cut ? gather(candidates.indices, -1, drawn) : drawn).squeeze(-1);
}
template BLKSPRS_EXPORTED Tensor sample_tokens(const Tensor&, const SamplingOptions&);

}  // namespace blksprs

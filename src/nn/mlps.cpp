#include "blksprs/nn/mlps.hpp"

#include "blksprs/autograd.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/grouped.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/softmax.hpp"
#include "blksprs/ops/sorting.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "nn/initial_values.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kMixture = "MixtureOfExperts";

const MixtureOfExpertsOptions& checked_mixture(int64_t hidden,
                                               const MixtureOfExpertsOptions& options) {
  check_positive(kMixture, "hidden", hidden);
  if (options.chosen < 1 || options.chosen > options.experts)
    fail(kMixture, "expected 1 to {} chosen experts, got {}", options.experts, options.chosen);
  return options;
}

Tensor as_tokens(const Tensor& x) {
  check_min_rank(kMixture, "x", x, 1);
  return x.unsqueeze(0).flatten(0, -2);
}

}  // namespace

GatedMlp::GatedMlp(int64_t width, int64_t hidden, const GatedMlpOptions& options)
    : gate_and_up(add_module("gate_and_up", Linear(width, 2 * hidden, {.bias = options.bias}))),
      down(add_module("down", Linear(hidden, width, {.bias = options.bias}))),
      activation_(options.activation ? options.activation : silu<Expr>) {}

Tensor GatedMlp::operator()(const Tensor& x) const {
  const std::vector<Tensor> halves = chunk(gate_and_up(x), 2, -1);
  const auto gated = [&](const Expr& gate, const Expr& up) { return activation_(gate) * up; };
  return down(fuse(gated, halves[0], halves[1]));
}

MixtureOfExperts::MixtureOfExperts(int64_t width, int64_t hidden,
                                   const MixtureOfExpertsOptions& options)
    : router(add_module("router",
                        Linear(width, checked_mixture(hidden, options).experts, {.bias = false}))),
      options_(options) {
  const auto matrices = [&](int64_t in, int64_t out) {
    return initial_values({options.experts, in, out}, static_cast<double>(in));
  };
  gate_and_up =
      add_parameter("gate_and_up", matrices(width, 2 * hidden), &MixtureOfExperts::gate_and_up);
  down = add_parameter("down", matrices(hidden, width), &MixtureOfExperts::down);
  if (options.shared_hidden)
    shared = &add_module(
        "shared", GatedMlp(width, *options.shared_hidden, {.activation = options.activation}));
}

Tensor MixtureOfExperts::operator()(const Tensor& x) const {
  const ExpertChoice choice = route(x);
  if (choice.balance_loss.requires_grad()) balance_loss_ = choice.balance_loss;
  return (*this)(x, choice);
}

ExpertChoice MixtureOfExperts::route(const Tensor& x) const {
  const Tensor logits = router(as_tokens(x));
  const Tensor probabilities =
      softmax(logits.to(logits.dtype() == DType::f64 ? DType::f64 : DType::f32));
  auto [gates, experts] = topk(probabilities, options_.chosen);
  if (options_.normalises && options_.chosen > 1)
    gates = fuse([](const Expr& gate) { return gate / sum(gate, -1, true); }, gates);
  const Tensor is_chosen =
      scatter(Tensor::zeros(probabilities.shape(), probabilities.options()), 1, experts, 1);
  const auto tokens = static_cast<double>(std::max<int64_t>(logits.size(0), 1));
  const double scale = static_cast<double>(options_.experts) /
                       static_cast<double>(options_.chosen) / tokens / tokens;
  return {experts, gates, sum(sum(is_chosen, 0) * sum(probabilities, 0)) * scale};
}

Tensor MixtureOfExperts::operator()(const Tensor& x, const ExpertChoice& choice) const {
  const Routing routing(choice.experts, options_.experts);
  Tensor y = routing.gated_mlp(as_tokens(x), gate_and_up, down, choice.gates, options_.activation)
                 .reshape(x.shape());
  return shared != nullptr ? y + (*shared)(x) : y;
}

Tensor MixtureOfExperts::take_balance_loss() {
  if (!balance_loss_.defined()) fail(kMixture, "no call that could learn has left a balance loss");
  return std::exchange(balance_loss_, {});
}

}  // namespace blksprs::nn

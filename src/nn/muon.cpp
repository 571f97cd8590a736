// Written on the public API alone, as a user's optimiser would be.
#include <cmath>

#include "blksprs/arguments.hpp"
#include "blksprs/autograd.hpp"
#include "blksprs/error.hpp"
#include "blksprs/nn/optimizers.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/reduction.hpp"

namespace blksprs::nn {
namespace {

void check_matrix(const Tensor& parameter) {
  check_defined("Muon", "every parameter", parameter);
  if (parameter.dim() != 2)
    throw Error("Muon: expected matrices, got a parameter of shape " +
                to_string(parameter.shape()));
}

/// x with its singular values near 1. The quintic's coefficients give it the steepest start that
/// still leaves them between about 0.7 and 1.2.
Tensor orthogonalized(const Tensor& matrix, int iterations) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  // That is far coarser than bf16, whose products are the quickest on a GPU.
  const DType dtype =
      matrix.device().is_cuda() && matrix.dtype() != DType::f64 ? DType::bf16 : matrix.dtype();
  const auto normalized = [dtype](const Expr& all) {
    return (all / maximum(sqrt(sum(all * all, -1, true)), 1e-7)).to(dtype);
  };
  Tensor x = fuse(normalized, matrix.flatten()).reshape(matrix.shape());
  if (is_tall) x = x.transpose(0, 1);
  for (int n = 0; n < iterations; ++n) {
    const Tensor gram = matmul(x, x.transpose(0, 1));
    const Tensor higher = fuse([](auto once, auto twice) { return -4.775 * once + 2.0315 * twice; },
                               gram, matmul(gram, gram));
    x = fuse([](auto own, auto rest) { return 3.4445 * own + rest; }, x, matmul(higher, x));
  }
  return is_tall ? x.transpose(0, 1) : x;
}

}  // namespace

Muon::Muon(const std::vector<Tensor>& parameters, const MuonOptions& options)
    : Optimizer(options.learning_rate, 1, Capturable::yes), options_(options) {
  if (std::isnan(options.momentum) || options.momentum < 0 || options.momentum >= 1 ||
      options.iterations < 1)
    throw Error("Muon: expected a momentum in [0, 1) and at least one iteration");
  for (const Tensor& parameter : parameters) check_matrix(parameter);
  add_parameters(parameters, options.weight_decay);
}

void Muon::update(const std::vector<Entry*>& entries) {
  for (const Entry* entry : entries) check_matrix(entry->parameter);
  const Autocast none(std::nullopt);
  for (Entry* entry : entries) {
    if (entry->weights.numel() == 0) continue;
    const auto with_nesterov = [kept = options_.momentum](const Expr& mean, const Expr& grad) {
      const Expr next = kept * mean + (1 - kept) * grad;
      return std::tuple(next, kept * next + (1 - kept) * grad);
    };
    const auto [mean, direction] = fuse(with_nesterov, entry->moments[0], entry->parameter.grad());
    entry->moments[0].copy_(mean);
    const double aspect = static_cast<double>(mean.size(0)) / static_cast<double>(mean.size(1));
    const auto moved = [&](const Expr& weight, const Expr& change, const Expr& rate) {
      return weight * (1 - rate * entry->weight_decay) -
             rate * std::sqrt(std::max(aspect, 1.0)) * change;
    };
    entry->weights.copy_(
        fuse(moved, entry->weights, orthogonalized(direction, options_.iterations), entry->rate));
  }
}

}  // namespace blksprs::nn

#pragma once

#include <functional>
#include <optional>

#include "blksprs/expr.hpp"
#include "blksprs/nn/layers.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a GatedMlp.
struct GatedMlpOptions {
  /// Whether both projections add a learned bias.
  bool bias = false;
  /// The function of the gate, as `fuse` takes it. The default is `silu`, which gives SwiGLU.
  std::function<Expr(const Expr&)> activation{};
};

/// Computes `down(activation(gate(x)) × up(x))`.
class GatedMlp : public Module {
 public:
  /// Makes a layer for vectors of `width` elements, with `hidden` elements in the gate.
  GatedMlp(int64_t width, int64_t hidden, const GatedMlpOptions& options = {});
  /// Transforms x, [..., width], and returns the same shape.
  Tensor operator()(const Tensor& x) const;

  Linear&
      gate_and_up;  ///< The projection that gives the gate and what it multiplies, side by side.
  Linear& down;     ///< The projection back from the hidden layer.

 private:
  std::function<Expr(const Expr&)> activation_;
};

/// The settings of a MixtureOfExperts.
struct MixtureOfExpertsOptions {
  int64_t experts = 8;  ///< How many experts there are.
  int64_t chosen = 2;   ///< How many of them each token takes.
  /// Whether a token's gates are scaled to add up to 1. With one chosen expert they never are,
  /// since the router would then not learn.
  bool normalises = true;
  /// If this is set, all tokens also pass a GatedMlp with so many hidden elements.
  std::optional<int64_t> shared_hidden{};
  /// The function of each expert's gate, as in a GatedMlp.
  std::function<Expr(const Expr&)> activation{};
};

/// The experts that a router has chosen.
struct ExpertChoice {
  Tensor experts;  ///< Integers [tokens, chosen].
  Tensor gates;    ///< The factor on each one's result, in the same shape.
  /// The number of experts times the sum, over them, of an expert's share of the choices times its
  /// mean probability. It is 1 if the load is even, and grows as it gets uneven.
  Tensor balance_loss{};
};

/// Many gated MLPs without biases, the *experts*, of which a *router* chooses a few for each token.
/// No token is dropped. It never waits for the GPU, so it can be part of a CapturedStep.
class MixtureOfExperts : public Module {
 public:
  /// Makes a layer for vectors of `width` elements, whose experts each have `hidden` elements.
  MixtureOfExperts(int64_t width, int64_t hidden, const MixtureOfExpertsOptions& options = {});

  /// Transforms x, [..., width], and returns the same shape. It is `route` and then the form below.
  Tensor operator()(const Tensor& x) const;
  /// Takes the experts with the highest probabilities, which are the softmax of the router's
  /// result.
  ExpertChoice route(const Tensor& x) const;
  /// Adds up the results of the chosen experts times their gates, and that of the shared one.
  Tensor operator()(const Tensor& x, const ExpertChoice& choice) const;

  /// Returns the balance loss of the last call that could learn, and forgets it. Add a small
  /// multiple of it to your loss. Inside a `checkpoint`, use `route` instead.
  Tensor take_balance_loss();

  Linear& router;              ///< The projection that gives each expert's logit.
  Tensor gate_and_up;          ///< Each expert's first matrix, [experts, width, 2 × hidden].
  Tensor down;                 ///< Each expert's second matrix, [experts, hidden, width].
  GatedMlp* shared = nullptr;  ///< The shared expert, or null if there is none.

 private:
  MixtureOfExpertsOptions options_;
  mutable Tensor balance_loss_;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "blksprs/nn/module.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// Updates parameters in place from their gradients; one without a gradient is left alone.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Adds parameters that have a weight decay of their own, such as none for biases and norms.
  void add_parameters(const std::vector<Tensor>& parameters, double weight_decay);
  /// In the order in which they were added.
  std::vector<Tensor> parameters() const;
  /// Makes one update.
  void step();
  /// Drops every parameter's gradient.
  void zero_grad();
  /// That of the next step.
  double learning_rate() const;
  /// Not inside a CapturedStep: each replay takes the rate that was set before it.
  void set_learning_rate(double rate);

  /// As for a Module: the learning rate, and each parameter's steps and moments under its name in
  /// `model`. Betas and weight decay are the constructor's to set.
  void save_to(Archive& archive, const Module& model,
               const std::string& prefix = "optimizer.") const;
  void load_from(const Archive& archive, const Module& model,
                 const std::string& prefix = "optimizer.");

 protected:
  /// A parameter and what the optimiser remembers of it.
  struct Entry {
    Tensor parameter;
    double weight_decay = 0;
    int64_t steps = 0;              ///< counts the update in progress
    std::vector<Tensor> moments{};  ///< start as zeros; f32, or f64 for an f64 parameter
  };

  /// Each entry gets `moment_count` moments. Follow it with `add_parameters`.
  Optimizer(double learning_rate, int moment_count);
  /// Gets the entries whose parameters have a gradient, under NoGrad. A CapturedStep refuses it,
  /// since it would freeze the learning rate and the steps.
  virtual void update(const std::vector<Entry*>& entries) = 0;

 private:
  friend class SGD;
  friend class AdamW;
  struct State;

  State& state() const;
  std::vector<Entry*> entries_with_gradients();
  void watch_parameters() const;

  /// A captured step shares it.
  std::shared_ptr<State> state_;
};

/// The settings of an SGD.
struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;  ///< added to the gradient
};

/// Stochastic gradient descent, with optional momentum.
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

 private:
  void update(const std::vector<Entry*>& entries) override;
  double momentum_;
};

/// The settings of an AdamW.
struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// Adam with decoupled weight decay.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});

 private:
  void update(const std::vector<Entry*>& entries) override;
  AdamWOptions options_;
};

/// Scales the gradients so that their joint 2-norm is at most `max_norm`, without waiting for the
/// GPU. Returns the norm from before.
Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm);

}  // namespace blksprs::nn

#pragma GCC visibility pop

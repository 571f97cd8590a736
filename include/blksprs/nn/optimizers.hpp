#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "blksprs/nn/module.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @defgroup optimizers Optimisers
/// These update a model's parameters from their gradients.
/// @{

/// The base of every optimiser, which updates parameters in place from their gradients. A parameter
/// without a gradient is left alone.
///
/// The library's optimisers keep an f32 copy of each parameter in f16 or bf16, in which updates add
/// up that rounding would lose. If you change such a parameter, they go on from your value.
class Optimizer {
 public:
  /// Takes over the parameters and state of another optimiser.
  Optimizer(Optimizer&&) = default;
  /// Replaces the parameters and state with those of another optimiser.
  Optimizer& operator=(Optimizer&&) = default;
  /// Leaves the parameters as they are.
  virtual ~Optimizer() = default;

  /// Adds parameters that have a weight decay of their own, such as none for biases and norms.
  void add_parameters(const std::vector<Tensor>& parameters, double weight_decay);
  /// Lists the parameters in the order in which they were added.
  std::vector<Tensor> parameters() const;
  /// Updates every parameter that has a gradient, once.
  void step();
  /// Drops every parameter's gradient.
  void zero_grad();
  /// The learning rate of the next step.
  double learning_rate() const;
  /// Sets the learning rate. Call it outside a CapturedStep: each replay takes the rate that was
  /// set before it.
  void set_learning_rate(double rate);

  /// For a parameter whose elements are about to move, as when its layout changes. Replaces each
  /// tensor that the optimiser keeps in the parameter's shape with what `move` makes of it.
  void move_state(const Tensor& parameter, const std::function<Tensor(const Tensor&)>& move);

  /// Saves the learning rate, and each parameter's step count and moments under its name in
  /// `model`. Betas and weight decay are not saved, since the constructor sets them.
  void save_to(Archive& archive, const Module& model,
               const std::string& prefix = "optimizer.") const;
  /// Restores what `save_to` saved, under the rules of `Module::load_from`.
  void load_from(const Archive& archive, const Module& model,
                 const std::string& prefix = "optimizer.");

 protected:
  /// A parameter and what the optimiser remembers of it.
  struct Entry {
    /// The tensor to update.
    Tensor parameter;
    /// The weight decay with which it was added.
    double weight_decay = 0;
    /// How many updates it has had, counting the one in progress.
    int64_t steps = 0;
    /// Running statistics in the parameter's shape, which start as zeros. They are f32, or f64 for
    /// an f64 parameter.
    std::vector<Tensor> moments{};

    /// For a capturable optimiser, what to update in place: the parameter or, if that is in f16 or
    /// bf16, an f32 copy in which updates add up that rounding would lose.
    Tensor weights{};
    /// For a capturable optimiser, the learning rate. It has no axes, and the type and device of
    /// `weights`.
    Tensor rate{};
    /// The same for `steps`.
    Tensor step{};
  };

  /// Whether a CapturedStep may replay `update`. Say yes if that takes the learning rate and the
  /// count of steps only from each entry's `rate` and `step`, and changes only its `weights` and
  /// `moments`, in place.
  enum class Capturable {
    no,  ///< A CapturedStep refuses the optimiser.
    yes  ///< The entries have `weights`, `rate` and `step`.
  };

  /// Makes an optimiser that keeps `moment_count` moments for each parameter. Call `add_parameters`
  /// next.
  Optimizer(double learning_rate, int moment_count, Capturable capturable = Capturable::no);
  /// Override this to update the given entries, whose parameters all have a gradient. It runs under
  /// NoGrad.
  virtual void update(const std::vector<Entry*>& entries) = 0;

 private:
  friend class SGD;
  friend class AdamW;
  friend class LossScaler;
  struct State;

  State& state() const;
  std::vector<Entry*> entries_with_gradients();
  void watch_parameters() const;
  void step_unless(const Tensor& skips);
  void update_on_tensors(const std::vector<Entry*>& due);

  /// A captured step shares it.
  std::shared_ptr<State> state_;
};

/// The settings of an SGD.
struct SGDOptions {
  double learning_rate = 1e-3;  ///< The factor on each update.
  double momentum = 0;          ///< The share of the last update's direction that is kept.
  double weight_decay = 0;      ///< This multiple of the parameter is added to its gradient.
};

/// Stochastic gradient descent, with optional momentum.
class SGD : public Optimizer {
 public:
  /// Makes an optimiser for these parameters.
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

 private:
  void update(const std::vector<Entry*>& entries) override;
  double momentum_;
};

/// The settings of an AdamW.
struct AdamWOptions {
  double learning_rate = 1e-3;  ///< The factor on each update.
  double beta1 = 0.9;           ///< The decay of the running mean of the gradient.
  double beta2 = 0.999;         ///< The decay of the running mean of its square.
  double eps = 1e-8;            ///< What is added to the denominator, to avoid dividing by zero.
  double weight_decay = 0.01;   ///< Each step shrinks a parameter by this times the learning rate.
};

/// The Adam optimiser, with a weight decay that acts on the parameters and not through the
/// gradient.
class AdamW : public Optimizer {
 public:
  /// Makes an optimiser for these parameters.
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});

 private:
  void update(const std::vector<Entry*>& entries) override;
  AdamWOptions options_;
};

/// The settings of a Muon.
struct MuonOptions {
  double learning_rate = 0.02;  ///< The factor on each update.
  double momentum = 0.95;       ///< The decay of the running mean of the gradient.
  double weight_decay = 0;      ///< Each step shrinks a parameter by this times the learning rate.
  int iterations = 5;           ///< How many Newton-Schulz steps make an update nearly orthogonal.
};

/// The optimiser of Jordan and others (2024), for the matrices of hidden layers. It moves a matrix
/// along its gradient's running mean, with all singular values made about 1. Give the embeddings
/// and the vectors to an AdamW.
class Muon : public Optimizer {
 public:
  /// Makes an optimiser for these parameters, each of which has two axes.
  explicit Muon(const std::vector<Tensor>& parameters, const MuonOptions& options = {});

 private:
  void update(const std::vector<Entry*>& entries) override;
  MuonOptions options_;
};

/// Scales the gradients so that their joint 2-norm is at most `max_norm`, without waiting for the
/// GPU. Returns the norm that they had before.
Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm);

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop

#include "graphs/checks.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/runtime/fail.hpp"
#include "graphs/comparison.hpp"
#include "graphs/dense_forms.hpp"
#include "graphs/dice.hpp"

namespace blksprs::testing::graphs {
namespace {

/// A run forward and backward: the value of each result, and the gradient of each input that
/// learns.
using Outcome = Values;

AnyTensor as_leaf(const AnyTensor& x) {
  if (x.is_sparse()) return x.sparse().detach().set_requires_grad();
  return x.dense().detach().set_requires_grad();
}

AnyTensor gradient_of(const AnyTensor& leaf) {
  const bool reached = leaf.values().grad().defined();
  const Options options = leaf.values().options();
  if (!leaf.is_sparse())
    return reached ? leaf.dense().grad() : Tensor::zeros(leaf.shape(), options);
  return reached ? leaf.sparse().grad() : BlksprsTensor::zeros(leaf.sparse().layout(), options);
}

/// A graph with its inputs and the gradients that arrive at its results, in one type on one device.
class Trial {
 public:
  Trial(const Graph& graph, const Values& inputs, Options options)
      : graph_(graph), options_(options), inputs_(inputs), probes_(inputs.size()) {
    for (size_t id = 0; id < inputs.size(); ++id) {
      const Node& node = graph.nodes[id];
      if (node.is_result) probes_[id] = placed(node.probe, options, node.memory).dense();
    }
    outcome_ = differentiate(inputs_, probes_, [&](const Values& x) { return graph.run(x); });
  }

  const Outcome& outcome() const { return outcome_; }
  void compare_with_twin(Tally& tally) const;
  void compare_with_differences(Tally& tally) const;

 private:
  Outcome differentiate(Values leaves, const std::vector<Tensor>& probes,
                        const std::function<Values(const Values&)>& run) const;
  Outcome twin_outcome(Rounding rounded) const;
  double input_scale() const;
  Tensor checked_dense_form(size_t id) const;
  std::string name_of(size_t id) const;
  double probed_change(const Values& to) const;

  const Graph& graph_;
  Options options_;
  Values inputs_;
  std::vector<Tensor> probes_;
  Outcome outcome_;
};

Outcome Trial::differentiate(Values leaves, const std::vector<Tensor>& probes,
                             const std::function<Values(const Values&)>& run) const {
  const auto learns = [&](size_t id) { return leaves[id].defined() && graph_.nodes[id].learns; };
  for (size_t id = 0; id < leaves.size(); ++id) {
    if (learns(id)) leaves[id] = as_leaf(leaves[id]);
  }
  const Values values = run(leaves);

  Outcome outcome(values.size());
  std::vector<Tensor> results;
  std::vector<Tensor> arriving;
  for (size_t id = 0; id < values.size(); ++id) {
    if (!graph_.nodes[id].is_result) continue;
    outcome[id] = values[id];
    results.push_back(values[id].values());
    arriving.push_back(probes[id]);
  }
  // Unlike a weighted sum, this hands each result its probe with the strides that it has.
  const Tensor root = attach_gradient(Tensor::zeros({}, results.back().options()), results,
                                      [&](const Tensor& /*one*/) { return arriving; });
  if (root.requires_grad()) root.backward();
  for (size_t id = 0; id < leaves.size(); ++id) {
    if (learns(id)) outcome[id] = gradient_of(leaves[id]);
  }
  return outcome;
}

Outcome Trial::twin_outcome(Rounding rounded) const {
  Values inputs(inputs_.size());
  std::vector<Tensor> probes(inputs_.size());
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (inputs_[id].defined()) inputs[id] = dense_on_host(inputs_[id]);
    if (!probes_[id].defined()) continue;
    probes[id] = dense_on_host(probes_[id]);
    if (const Layout& layout = graph_.nodes[id].layout; layout.defined())
      probes[id] = dense_on_host(BlksprsTensor(layout, probes[id]));
  }
  return differentiate(inputs, probes,
                       [&](const Values& x) { return graph_.run_twin(x, rounded); });
}

/// The root mean square of the finite floating inputs; 1 if that is 0.
double Trial::input_scale() const {
  double squares = 0;
  double count = 0;
  for (const AnyTensor& input : inputs_) {
    if (!input.defined() || !is_floating(input.dtype())) continue;
    const Tensor x = dense_on_host(input.values());
    squares += sum(where(x == -kInfinity, 0, x * x)).item<double>();
    count += static_cast<double>(x.numel());
  }
  return squares > 0 ? std::sqrt(squares / count) : 1;
}

std::string Trial::name_of(size_t id) const {
  const std::string value = describe(outcome_[id]);
  if (graph_.nodes[id].is_input()) return formatted("the gradient of input {} ({})", id, value);
  if (id + 1 == outcome_.size()) return formatted("the result ({})", value);
  return formatted("the result %{} ({})", id, value);
}

Tensor Trial::checked_dense_form(size_t id) const {
  const AnyTensor& x = outcome_[id];
  const Layout& layout = graph_.nodes[id].layout;
  if (x.dtype() != options_.dtype || x.device() != options_.device)
    throw Error(name_of(id) + " has the wrong type or device");
  if (x.sparse().layout() != layout)
    throw Error(formatted("{} should be {}", name_of(id),
                          layout.defined() ? "on " + describe(layout) : "dense"));
  try {
    return dense_on_host(x);
  } catch (const Error& error) {
    throw Error(formatted("{}: {}", name_of(id), error.what()));
  }
}

void Trial::compare_with_twin(Tally& tally) const {
  constexpr int kRoundingTrials = 8;
  const Outcome reference = twin_outcome({});
  const double scale = input_scale();
  std::vector<Outcome> rounded;
  // Backwards, since a wrong result explains a wrong gradient.
  for (size_t id = outcome_.size(); id-- > 0;) {
    if (!outcome_[id].defined()) continue;
    Comparison comparison{checked_dense_form(id), reference[id].dense().detach(), options_.dtype,
                          scale};
    ++tally.comparisons;
    if (comparison.disagreement().empty()) continue;

    for (int trial = static_cast<int>(rounded.size()) + 1; trial <= kRoundingTrials; ++trial)
      rounded.push_back(twin_outcome({options_.dtype, trial}));
    for (const Outcome& outcome : rounded)
      comparison.rounded_references.push_back(outcome[id].dense().detach());
    if (const std::string text = comparison.disagreement(); !text.empty())
      throw Error(formatted("{} {}", name_of(id), text));
    ++tally.ill_conditioned;
  }
}

/// How much the sum of each result times its probe changes with these values.
double Trial::probed_change(const Values& to) const {
  double change = 0;
  for (size_t id = 0; id < to.size(); ++id) {
    if (!graph_.nodes[id].is_result) continue;
    const Tensor before = outcome_[id].values();
    const Tensor after = to[id].values();
    change += sum(where(before == after, 0, after - before) * probes_[id]).item<double>();
  }
  return change;
}

/// Along one random direction, in which each input moves by a vector of length about 1, with the
/// step and the tolerances of `gradcheck`.
void Trial::compare_with_differences(Tally& tally) const {
  constexpr double kStep = 1e-6;
  const NoGrad no_grad;
  Dice dice(graph_.seed);
  std::map<size_t, Tensor> direction;
  double slope = 0;
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (!inputs_[id].defined() || !graph_.nodes[id].learns) continue;
    const double reach = std::sqrt(3.0 / std::max<int64_t>(inputs_[id].shape().numel(), 1));
    direction[id] = dice.uniform(inputs_[id].values().shape(), -reach, reach).to(options_.device);
    slope += sum(outcome_[id].values() * direction[id]).item<double>();
  }
  const auto change_at = [&](double step) {
    Values moved = inputs_;
    for (const auto& [id, part] : direction)
      moved[id] = with_values(inputs_[id], inputs_[id].values() + part * step);
    return probed_change(graph_.run(moved));
  };
  const double forward = change_at(kStep) / kStep;
  const double backward = change_at(-kStep) / -kStep;
  // A kink within the step spoils the central difference, but only one of its two sides.
  const auto agrees = [&](double noise) {
    return std::ranges::any_of(std::array{(forward + backward) / 2, forward, backward},
                               [&](double x) {
                                 return std::isfinite(x + noise) &&
                                        std::abs(slope - x) <= 1e-5 + 1e-3 * std::abs(x) + noise;
                               });
  };
  ++tally.comparisons;
  if (agrees(0)) return;

  // A graph that magnifies rounding errors, as a norm of equal elements does, has noisy
  // differences. Steps too small for a wrong slope to show in them measure that noise.
  double noise = 0;
  for (const double step : {-2e-12, -1e-12, 1e-12, 2e-12})
    noise += std::abs(change_at(step) - slope * step) / kStep;
  if (!agrees(noise)) {
    throw Error(
        formatted("along a random direction the gradients give {:.9g}, finite differences {:.9g} "
                  "and {:.9g} (±{:.2g})",
                  slope, backward, forward, noise));
  }
  ++tally.ill_conditioned;
}

}  // namespace

void check_each_node(const Graph& graph, Options options, Tally& tally) {
  Values values = graph.inputs(options);
  for (int id = 0; id < std::ssize(values); ++id) {
    if (graph.nodes[id].is_input()) continue;
    const Graph part = graph.only(id);
    Values operands = operands_of(graph.nodes[id], values).list;
    try {
      Values inputs = operands;
      inputs.emplace_back();
      const Trial trial(part, inputs, options);
      trial.compare_with_twin(tally);
      const AnyTensor& result = trial.outcome().back();
      values[id] =
          result.is_sparse() ? AnyTensor(result.sparse().detach()) : result.dense().detach();
    } catch (const std::exception& error) {
      std::string text = formatted("%{} in {}: {}", id, options.dtype, error.what());
      for (size_t n = 0; n < operands.size(); ++n) {
        if (operands[n].defined())
          text += formatted("\n    input {}: {}", n, describe(operands[n]));
      }
      throw Error(text);
    }
  }
}

void check_whole_graph(const Graph& graph, Device device, Tally& tally) {
  const Options options{DType::f64, device};
  try {
    const Trial trial(graph, graph.inputs(options), options);
    trial.compare_with_twin(tally);
    trial.compare_with_differences(tally);
  } catch (const std::exception& error) {
    check_each_node(graph, options, tally);  // names the node, if one is to blame
    throw Error(formatted("the whole graph in f64: {}", error.what()));
  }
}

}  // namespace blksprs::testing::graphs

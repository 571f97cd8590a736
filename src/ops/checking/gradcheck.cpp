// The result's elements are dealt into groups, and each group's randomly weighted sum is
// differentiated both ways. A result of up to 64 elements has its whole Jacobian checked; the
// weights catch a closure that ignores the gradient it is given.
#include <cmath>

#include "autograd/node.hpp"
#include "ops/checking/support.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr double kStep = 1e-6;
constexpr double kAbsoluteTolerance = 1e-5;
constexpr double kRelativeTolerance = 1e-3;
constexpr size_t kMostGroups = 64;

class GradientCheck {
 public:
  GradientCheck(const detail::CheckedFunction& f, const std::vector<AnyTensor>& inputs)
      : f_(f), inputs_(in_f64(inputs, std::nullopt)) {
    const AnyTensor result = f_(inputs_);
    check_floating("gradcheck", "the function's result", result.values());
    weights_ = probe_weights(result.values().numel());
    const size_t groups = std::min(weights_.size(), kMostGroups);
    for (size_t group = 0; group < groups; ++group) {
      std::vector<double> upstream(weights_.size());
      for (size_t n = group; n < upstream.size(); n += groups) upstream[n] = weights_[n];
      const std::vector<AnyTensor> leaves = as_leaves(inputs_);
      from_closures_.push_back(host_gradients(
          f_(leaves), leaves, Tensor::from_vector(upstream, result.values().shape(), DType::f64)));
    }
  }

  void check_input(size_t input, CheckReport& report) const {
    const std::vector<bool> is_real = real_elements(inputs_[input]);
    std::vector<double> values = inputs_[input].values().to_vector<double>();
    for (int64_t element = 0; element < std::ssize(values); ++element) {
      if (!is_real[element]) continue;
      const std::vector<double> expected = differences(input, values, element);
      for (size_t group = 0; group < expected.size(); ++group) {
        const double got = from_closures_[group][input][element];
        const double error = std::abs(got - expected[group]);
        if (std::isnan(error) || error > report.max_error) report.max_error = error;
        const double bound = kAbsoluteTolerance + kRelativeTolerance * std::abs(expected[group]);
        if (!report.ok || (std::isfinite(error) && error <= bound)) continue;
        report.ok = false;
        report.message = formatted(
            "gradient of input {} at {}: the closures give {:.6g}, finite differences {:.6g} "
            "(for randomly weighted results)",
            input, coordinates_text(inputs_[input], element), got, expected[group]);
      }
    }
  }

 private:
  /// Each group's derivative by one element. `values` is changed, then restored.
  std::vector<double> differences(size_t input, std::vector<double>& values,
                                  int64_t element) const {
    const NoGrad no_grad;
    const Tensor original = inputs_[input].values();
    const double centre = values[element];
    const auto result_at = [&](double moved) {
      values[element] = moved;
      std::vector<AnyTensor> inputs = inputs_;
      inputs[input] = same_kind(inputs[input],
                                Tensor::from_vector(values, original.shape(), original.options()));
      const Tensor result = f_(inputs).values();
      if (result.numel() != std::ssize(weights_)) {
        fail("gradcheck", "the result's size changed with the value of input {}", input);
      }
      return result.to_vector<double>();
    };
    const std::vector<double> above = result_at(centre + kStep);
    const std::vector<double> below = result_at(centre - kStep);
    values[element] = centre;

    std::vector<double> derivatives(from_closures_.size());
    for (size_t n = 0; n < above.size(); ++n) {
      if (above[n] == below[n]) continue;  // also a result that stays infinite
      derivatives[n % derivatives.size()] += weights_[n] * (above[n] - below[n]) / (2 * kStep);
    }
    return derivatives;
  }

  Replayed f_;
  std::vector<AnyTensor> inputs_;
  std::vector<double> weights_;
  std::vector<std::vector<std::vector<double>>> from_closures_;  // [group][input][element]
};

}  // namespace

CheckReport detail::gradcheck(const CheckedFunction& f, const std::vector<AnyTensor>& inputs) {
  if (!grad_enabled()) fail("gradcheck", "cannot check gradients under NoGrad");
  if (std::none_of(inputs.begin(), inputs.end(), [](const auto& x) { return is_floating(x); })) {
    fail("gradcheck", "expected a floating input, got none");
  }
  const GradientCheck check(f, inputs);
  CheckReport report;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (is_floating(inputs[input])) check.check_input(input, report);
  }
  return report;
}

}  // namespace blksprs

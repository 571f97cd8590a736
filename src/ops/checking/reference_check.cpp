#include <cmath>
#include <limits>
#include <numeric>

#include "ops/checking/support.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// So that one wrong row cannot hide, a row's error may be this many times the tolerance.
constexpr double kRowFactor = 4;

double tolerance_for(const Tensor& x) {
  const auto of = [](DType dtype) { return detail::traits_of(dtype).tolerance; };
  if (!is_floating(x.dtype()) || x.dtype() == DType::f64) return of(x.dtype());
  const bool tf32 = x.device().is_cuda() && tf32_enabled();  // it has the digits of f16
  return std::max(
      {of(x.dtype()), of(autocast_dtype().value_or(DType::f32)), tf32 ? of(DType::f16) : 0});
}

/// The root mean square of the finite floating inputs; 1 if that is 0.
double scale_of(const std::vector<AnyTensor>& inputs) {
  double squares = 0;
  double count = 0;
  for (const AnyTensor& input : inputs) {
    if (!is_floating(input)) continue;
    for (const double value : input.values().to_vector<double>()) {
      squares += std::isfinite(value) ? value * value : 0;
      ++count;
    }
  }
  return squares > 0 ? std::sqrt(squares / count) : 1;
}

/// An infinity or a NaN is right only where the reference has the same.
double difference(double got, double expected) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return 0;
  const double error = std::abs(got - expected);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

struct Comparison {
  /// Compares values laid out as those of `like`.
  void add(const std::string& name, const AnyTensor& like, const std::vector<double>& got,
           const std::vector<double>& expected) {
    if (got.empty()) return;
    const size_t width = like.values().dim() == 0 ? 1 : like.values().size(-1);
    const std::vector<bool> is_real = real_elements(like);
    std::vector<double> row_errors(got.size() / width);
    std::vector<double> row_squares(got.size() / width);
    for (size_t n = 0; n < got.size(); ++n) {
      if (!is_real[n]) continue;
      row_errors[n / width] += std::pow(difference(got[n], expected[n]), 2);
      row_squares[n / width] += std::isfinite(expected[n]) ? expected[n] * expected[n] : 0;
    }
    double squares = std::reduce(row_squares.begin(), row_squares.end());
    if (squares == 0) squares = input_scale * input_scale * static_cast<double>(got.size());
    const double error = std::sqrt(std::reduce(row_errors.begin(), row_errors.end()) / squares);
    report.max_error = std::max(report.max_error, error);

    const double typical = squares / static_cast<double>(row_squares.size());
    for (size_t row = 0; row < row_errors.size(); ++row) {
      row_errors[row] = std::sqrt(row_errors[row] / std::max(row_squares[row], typical));
    }
    const auto worst_row = std::max_element(row_errors.begin(), row_errors.end());
    const double bound = is_floating(like) ? tolerance : 0;
    if (!report.ok || (error <= bound && *worst_row <= kRowFactor * bound)) return;

    const size_t first = (worst_row - row_errors.begin()) * width;
    size_t worst = first;
    for (size_t n = first; n < first + width && is_real[n]; ++n) {
      if (difference(got[n], expected[n]) > difference(got[worst], expected[worst])) worst = n;
    }
    report.ok = false;
    report.message = formatted(
        "{} at {}: got {:.6g}, the reference has {:.6g} (relative error {:.2g} of {:.2g} allowed; "
        "in this row {:.2g} of {:.2g})",
        name, coordinates_text(like, static_cast<int64_t>(worst)), got[worst], expected[worst],
        error, bound, *worst_row, kRowFactor * bound);
  }

  double tolerance;
  double input_scale;
  CheckReport report{};
};

}  // namespace

CheckReport detail::check_against_reference(const CheckedFunction& f,
                                            const std::vector<AnyTensor>& inputs) {
  const Replayed call(f);
  const std::vector<AnyTensor> leaves = as_leaves(inputs);
  const std::vector<AnyTensor> exact_leaves = as_leaves(in_f64(inputs, Device::cpu()));
  const AnyTensor result = call(leaves);
  const AnyTensor exact = call(exact_leaves);
  const Tensor values = result.values();
  if (values.shape() != exact.values().shape() ||
      result.sparse().layout() != exact.sparse().layout()) {
    return {false, std::numeric_limits<double>::infinity(),
            formatted("result: its shape or layout differs from the reference's ({} and {})",
                      values.shape(), exact.values().shape())};
  }

  Comparison comparison{tolerance_for(values), scale_of(exact_leaves)};
  for (const AnyTensor& input : inputs) {
    if (!input.defined()) continue;
    comparison.tolerance = std::max(comparison.tolerance, tolerance_for(input.values()));
  }
  comparison.add("result", result, values.to_vector<double>(), exact.values().to_vector<double>());
  if (!is_floating(result)) return comparison.report;

  const Tensor upstream =
      Tensor::from_vector(probe_weights(values.numel()), values.shape(), values.dtype());
  const auto grads = host_gradients(result, leaves, upstream);
  const auto exact_grads = host_gradients(exact, exact_leaves, upstream);
  for (size_t n = 0; n < inputs.size(); ++n) {
    comparison.add(formatted("gradient of input {}", n), inputs[n], grads[n], exact_grads[n]);
  }
  return comparison.report;
}

}  // namespace blksprs

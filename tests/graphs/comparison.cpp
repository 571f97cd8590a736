#include "graphs/comparison.hpp"

#include <cmath>

#include "core/runtime/fail.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "graphs/dense_forms.hpp"

namespace blksprs::testing::graphs {
namespace {

/// So that one wrong row cannot hide, a row's error may be this many times the tolerance.
constexpr double kRowFactor = 4;

/// A case is ill-conditioned if it magnifies relative errors more than this. Its bound then grows
/// in proportion, because no kernel can do better than the rounding of its terms.
constexpr double kWellConditioned = 4;

/// An infinity is right only where the reference has the same, and a NaN never.
Tensor distances(const Tensor& x, const Tensor& reference) {
  const Tensor apart = where(x == reference, 0, abs(x - reference));
  return where(isnan(apart), kInfinity, apart);
}

Tensor row_squares(const Tensor& x) {
  return x.dim() == 0 ? (x * x).flatten() : sum(x * x, -1).flatten();
}

/// For each row, the square of the size that its error is measured against.
Tensor scales_of(const Comparison& c) {
  Tensor squares = row_squares(where(abs(c.reference) == kInfinity, 0, c.reference));
  for (const Tensor& rounded : c.rounded_references) {
    const Tensor magnified = distances(rounded, c.reference) / Rounding::kShare;
    squares = maximum(squares, row_squares(magnified / kWellConditioned));
  }
  const bool all_zero = sum(c.reference != 0).item<int64_t>() == 0;
  const double least = all_zero ? c.input_scale : smallest_normal(c.dtype);
  const int64_t width = c.got.numel() / squares.numel();
  return maximum(squares, least * least * width);
}

}  // namespace

std::string Comparison::disagreement() const {
  if (got.shape() != reference.shape())
    return formatted("has shape {}, the reference {}", got.shape(), reference.shape());
  if (got.numel() == 0) return "";

  const Tensor errors = distances(got, reference);
  const Tensor error_squares = row_squares(errors);
  const Tensor scales = scales_of(*this);
  const Tensor row_errors = sqrt(error_squares / maximum(scales, mean(scales)));
  const auto error = sqrt(sum(error_squares) / sum(scales)).item<double>();
  const auto row_error = max(row_errors).item<double>();
  const double bound = tolerance_of(dtype);
  if (error <= bound && row_error <= kRowFactor * bound) return "";

  const auto row = argmax(row_errors, 0).item<int64_t>();
  const Tensor in_row = errors.reshape({scales.numel(), -1})[row];
  const int64_t worst = row * in_row.numel() + argmax(in_row, 0).item<int64_t>();
  return formatted(
      "at {} of {}: got {:.9g}, the reference has {:.9g} (relative error {:.2g} of {:.2g} allowed; "
      "in this row {:.2g} of {:.2g}; {} of {} rows are over the former)",
      coordinates_of(got.shape(), worst), got.shape(), got.flatten()[worst].item<double>(),
      reference.flatten()[worst].item<double>(), error, bound, row_error, kRowFactor * bound,
      sum(row_errors > bound).item<int64_t>(), scales.numel());
}

}  // namespace blksprs::testing::graphs

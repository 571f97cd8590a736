#include "agreement.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "support/support.hpp"

namespace blksprs::testing::pytorch {
namespace {

using Positions = std::vector<size_t>;

/// Below this a type's precision is absolute, not relative.
double smallest_normal(DType dtype) {
  if (dtype == DType::f64) return 0x1p-1022;
  return dtype == DType::f16 ? 0x1p-14 : 0x1p-126;
}

bool agree(double got, double expected, DType dtype, Match match) {
  if (std::isnan(expected)) return std::isnan(got);
  if (got == expected) return match != Match::bits || std::signbit(got) == std::signbit(expected);
  if (!std::isfinite(got) || !std::isfinite(expected)) return false;
  const double bound = tolerance_of(dtype) * std::max(std::abs(expected), smallest_normal(dtype));
  return match == Match::norm || (match == Match::each && std::abs(got - expected) <= bound);
}

/// The worst finite element, if the error of the whole or of a row is too large.
Positions beyond_norm(const std::vector<double>& got, const std::vector<double>& expected,
                      size_t width, double tolerance) {
  // The squares of f64's extremes need the range of a long double.
  std::vector<long double> errors(got.size()), squares(got.size());
  for (size_t n = 0; n < got.size(); ++n) {
    if (!std::isfinite(expected[n])) continue;
    errors[n] = std::pow(static_cast<long double>(got[n]) - expected[n], 2);
    squares[n] = std::pow(static_cast<long double>(expected[n]), 2);
  }
  const auto total = [](const std::vector<long double>& values, size_t first, size_t count) {
    return std::reduce(values.data() + first, values.data() + first + count);
  };
  const auto worst = [&](size_t first, size_t count) -> Positions {
    const long double* start = errors.data() + first;
    return {first + (std::max_element(start, start + count) - start)};
  };
  long double whole = total(squares, 0, got.size());
  if (whole == 0) whole = got.size();  // the inputs of such cases have a scale of 1
  if (std::sqrt(total(errors, 0, got.size()) / whole) > tolerance) return worst(0, got.size());
  for (size_t first = 0; first < got.size(); first += width) {
    const long double row = std::max(total(squares, first, width), whole * width / got.size());
    if (std::sqrt(total(errors, first, width) / row) > 4 * tolerance) return worst(first, width);
  }
  return {};
}

template <class T>
std::string listed(const Positions& wrong, const std::vector<T>& got,
                   const std::vector<T>& expected) {
  constexpr size_t kMostListed = 6;
  std::ostringstream text;
  text.precision(17);
  for (size_t n = 0; n < std::min(wrong.size(), kMostListed); ++n)
    text << " [" << wrong[n] << "] is " << got[wrong[n]] << ", not " << expected[wrong[n]] << ";";
  if (wrong.size() > kMostListed) text << " and " << wrong.size() - kMostListed << " more";
  return text.str();
}

std::string integer_disagreement(const Tensor& got, const Tensor& expected) {
  const auto found = got.to_vector<int64_t>(), wanted = expected.to_vector<int64_t>();
  Positions wrong;
  for (size_t n = 0; n < found.size(); ++n) {
    if (found[n] != wanted[n]) wrong.push_back(n);
  }
  return listed(wrong, found, wanted);
}

}  // namespace

std::string disagreement(const Tensor& got, const Tensor& expected, DType dtype, Match match) {
  if (got.dtype() != dtype || got.shape() != expected.shape()) {
    return " is " + to_string(got.dtype()) + to_string(got.shape()) + ", not " + to_string(dtype) +
           to_string(expected.shape());
  }
  if (!is_floating(dtype)) return integer_disagreement(got, expected);
  const auto found = got.to_vector<double>(), wanted = expected.to_vector<double>();
  Positions wrong;
  for (size_t n = 0; n < found.size(); ++n) {
    if (!agree(found[n], wanted[n], dtype, match)) wrong.push_back(n);
  }
  if (wrong.empty() && match == Match::norm && !found.empty())
    wrong = beyond_norm(found, wanted, got.dim() == 0 ? 1 : got.size(-1), tolerance_of(dtype));
  return listed(wrong, found, wanted);
}

}  // namespace blksprs::testing::pytorch

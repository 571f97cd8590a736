#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup checking Checking results
/// These functions test any function of tensors, and its gradients.
/// @{

/// The outcome of `gradcheck` or `check_against_reference`.
struct CheckReport {
  bool ok = true;         ///< Whether every error was within its bound.
  double max_error = 0;   ///< The largest error, by the measure of the check that made the report.
  std::string message{};  ///< After a failure: which tensor was wrong, where, and both values.
};
/// Prints the outcome of a check.
std::ostream& operator<<(std::ostream& out, const CheckReport& report);

namespace detail {

using CheckedFunction = std::function<AnyTensor(const std::vector<AnyTensor>&)>;
CheckReport gradcheck(const CheckedFunction& f, const std::vector<AnyTensor>& inputs);
CheckReport check_against_reference(const CheckedFunction& f, const std::vector<AnyTensor>& inputs);

template <class... Inputs, class F, size_t... kIndex>
CheckedFunction taking_list(F& f, std::index_sequence<kIndex...> /*indices*/) {
  return [&f](const std::vector<AnyTensor>& list) -> AnyTensor {
    return f(held_as<Inputs>(list[kIndex])...);
  };
}

/// What `f` is taken for if its name stands for several functions.
using Unary = Tensor (*)(const Tensor&);

}  // namespace detail

/// Compares the gradients of `f` with central finite differences, in f64 on the inputs' device. The
/// step is 1e-6, the absolute tolerance 1e-5 and the relative tolerance 1e-3. The report's
/// `max_error` is the largest absolute difference.
///
/// `f` takes the inputs, each a Tensor or a BlksprsTensor, and returns either kind. Every floating
/// input is checked, and each call of `f` draws the same random numbers.
template <class F = detail::Unary, class... Inputs>
CheckReport gradcheck(F f, const Inputs&... inputs) {
  return detail::gradcheck(detail::taking_list<Inputs...>(f, std::index_sequence_for<Inputs...>()),
                           {AnyTensor(inputs)...});
}

/// Compares the result and gradients of `f`, on the inputs' device and type, with the CPU's in f64.
/// The report's `max_error` is the largest ‖got − reference‖ / ‖reference‖. Its bound is 1e-10 for
/// f64, 2e-5 for f32, 3e-3 for TF32 and f16, and 2e-2 for bf16. Each row has a bound too.
template <class F = detail::Unary, class... Inputs>
CheckReport check_against_reference(F f, const Inputs&... inputs) {
  return detail::check_against_reference(
      detail::taking_list<Inputs...>(f, std::index_sequence_for<Inputs...>()),
      {AnyTensor(inputs)...});
}

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

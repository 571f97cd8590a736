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

/// The outcome of a check. On failure, `message` says which input, where, and both values.
struct CheckReport {
  bool ok = true;
  double max_error = 0;
  std::string message{};
};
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

}  // namespace detail

/// Compares the gradients of `f` with central differences, in f64 on the inputs' device: step 1e-6,
/// absolute tolerance 1e-5, relative 1e-3. `max_error` is the largest absolute difference.
///
/// `f` takes the inputs (Tensor or BlksprsTensor, in any mix) and returns either kind. Every
/// floating input is checked, and each call of `f` draws the same random numbers.
template <class F, class... Inputs>
CheckReport gradcheck(F f, const Inputs&... inputs) {
  return detail::gradcheck(detail::taking_list<Inputs...>(f, std::index_sequence_for<Inputs...>()),
                           {AnyTensor(inputs)...});
}

/// Compares the result and gradients of `f`, on the inputs' device and type, with the CPU's in f64.
/// `max_error` is the largest ‖got − reference‖ / ‖reference‖; the bound is 1e-10 for f64, 2e-5 for
/// f32, 3e-3 for TF32 and f16, and 2e-2 for bf16. Each row is bounded too.
template <class F, class... Inputs>
CheckReport check_against_reference(F f, const Inputs&... inputs) {
  return detail::check_against_reference(
      detail::taking_list<Inputs...>(f, std::index_sequence_for<Inputs...>()),
      {AnyTensor(inputs)...});
}

}  // namespace blksprs

#pragma GCC visibility pop

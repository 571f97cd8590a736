#pragma once

#include <functional>
#include <type_traits>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {
AnyTensor checkpoint(std::function<AnyTensor()> compute);
}

/// `f(arguments...)`, a Tensor or a BlksprsTensor, without keeping what its ops save for backward.
/// Backward calls it again, with the same random numbers, Autocast, NoValidation and TileGuard.
/// Gradients reach every tensor that it uses, such as a module's parameters: `x =
/// checkpoint(std::cref(block), x, pattern)`.
///
/// `f` and the arguments are copied; whatever they refer to must last until backward. That throws
/// if a tensor which `f` used has been changed in place, or if `f` then uses other ones that learn.
template <class F, class... Arguments>
auto checkpoint(F f, Arguments... arguments) {
  using Result = std::decay_t<std::invoke_result_t<const F&, const Arguments&...>>;
  return detail::held_as<Result>(
      detail::checkpoint([f = std::move(f), ... arguments = std::move(arguments)]() -> AnyTensor {
        return f(arguments...);
      }));
}

}  // namespace blksprs

#pragma GCC visibility pop

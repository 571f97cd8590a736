#pragma once

#include <functional>
#include <type_traits>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup autograd
/// @{

namespace detail {
AnyTensor checkpoint(std::function<AnyTensor()> compute);
}

/// Returns `f(arguments...)` without keeping what its ops save for backward, which trades time for
/// memory. The result is a Tensor or a BlksprsTensor. Backward calls `f` again, with the same
/// random numbers, Autocast, NoValidation and TileGuard. Gradients reach every tensor that `f`
/// uses, such as the block's parameters in `checkpoint(std::cref(block), x, pattern)`.
///
/// `f` and the arguments are copied, and whatever they refer to must last until backward. Backward
/// throws if a tensor that `f` used was changed in place, or if the second call uses other tensors
/// that require a gradient.
template <class F, class... Arguments>
auto checkpoint(F f, Arguments... arguments) {
  using Result = std::decay_t<std::invoke_result_t<const F&, const Arguments&...>>;
  return detail::held_as<Result>(
      detail::checkpoint([f = std::move(f), ... arguments = std::move(arguments)]() -> AnyTensor {
        return f(arguments...);
      }));
}

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

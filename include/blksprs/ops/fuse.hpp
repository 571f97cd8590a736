#pragma once

#include <array>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/expr.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {

/// One call of `fuse`.
class FuseCall {
 public:
  Expr argument(const Tensor& input);
  Expr argument(const BlksprsTensor& input);
  static Expr argument(const Expr& number) { return number; }
  std::vector<AnyTensor> finish(std::span<const Expr> results) const;

 private:
  Expr add(AnyTensor x);

  std::vector<AnyTensor> inputs_;
  std::vector<Expr> arguments_;
};

template <class Result, size_t... kIndex>
auto as_tuple(const std::vector<AnyTensor>& results, std::index_sequence<kIndex...> /*indices*/) {
  return std::tuple{held_as<Result>(results[kIndex])...};
}

}  // namespace detail

/// @defgroup fusing Fusing your own maths
/// `fuse` turns a function of yours into one kernel. See `docs/fuse.md`.
/// @{

/// Calls `f` once, with an Expr for each input, and computes what it describes in one kernel, and
/// its gradients in about one more. It saves only the inputs.
///
/// The inputs are tensors, which broadcast, or numbers. `f` returns an Expr, which gives a tensor,
/// or a `std::tuple` of them, which gives a tuple. Each result has the shape and the type that the
/// same ops on tensors would give, but is computed in f32, or in f64 if any part is.
///
/// If an input is a BlksprsTensor, so are the results. They have the blocks of all such inputs, and
/// `f` sees only the entries of those blocks.
///
/// @code
/// Tensor hidden = fuse([](auto a, auto b) { return silu(a) * b; }, gate, up);
/// @endcode
template <class F, class... Inputs>
auto fuse(F f, const Inputs&... inputs) {
  using Result =
      std::conditional_t<(std::is_same_v<Inputs, BlksprsTensor> || ...), BlksprsTensor, Tensor>;
  detail::FuseCall call;
  const auto traced = std::apply(f, std::array<Expr, sizeof...(Inputs)>{call.argument(inputs)...});
  if constexpr (std::is_convertible_v<decltype(traced), Expr>) {
    return detail::held_as<Result>(call.finish(std::array{Expr(traced)})[0]);
  } else {
    const auto results =
        std::apply([](const auto&... each) { return std::array{Expr(each)...}; }, traced);
    return detail::as_tuple<Result>(
        call.finish(results), std::make_index_sequence<std::tuple_size_v<decltype(results)>>());
  }
}

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

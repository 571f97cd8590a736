#pragma once

#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup shifting Dense ops: padding and shifting
/// These ops move elements to other places, or replace those in some places.
/// @{

/// Surrounds x with `value`. `amounts` has a pair of counts, before and after, for each of the last
/// axes, starting with the very last. A negative count cuts entries off.
template <class = detail::Yields>
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, double value = 0);
/// Moves the entries along `dim` on by `shift`. Those that pass the end come in at the start.
template <class = detail::Yields>
Tensor roll(const Tensor& x, int64_t shift, int dim);
/// Reverses the entries along `dim`.
template <class = detail::Yields>
Tensor flip(const Tensor& x, int dim);

/// Keeps the elements of each matrix whose column is at most their row plus `diagonal`, and makes
/// the others zero.
template <class = detail::Yields>
Tensor tril(const Tensor& x, int64_t diagonal = 0);
/// The same for those whose column is at least that.
template <class = detail::Yields>
Tensor triu(const Tensor& x, int64_t diagonal = 0);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

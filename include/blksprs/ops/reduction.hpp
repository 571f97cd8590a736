#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup reductions Dense ops: reductions
/// A reduction combines all elements, or those along the axis `dim`. That axis is removed, unless
/// `keepdim` leaves it in place with extent 1.
/// @{

/// Sums all elements. f16 and bf16 accumulate in f32, and integers and booleans sum to i64.
Tensor sum(const Tensor& x);
/// Sums along `dim`, with the same types as the sum of all elements.
Tensor sum(const Tensor& x, int dim, bool keepdim = false);
/// Sums x down to `shape`, over the axes along which that shape broadcasts to x's. This is the
/// gradient of broadcasting.
Tensor sum_to_size(const Tensor& x, const Shape& shape);
/// The mean of all elements of a floating x, or NaN if it has none.
Tensor mean(const Tensor& x);
/// The mean of a floating x along `dim`, or NaN if that axis is empty.
Tensor mean(const Tensor& x, int dim, bool keepdim = false);

/// The largest element. NaN propagates, and ties share the gradient.
Tensor max(const Tensor& x);
/// The smallest element. NaN propagates, and ties share the gradient.
Tensor min(const Tensor& x);
/// The largest elements along `dim`. NaN propagates, and ties share the gradient.
Tensor amax(const Tensor& x, int dim, bool keepdim = false);
/// The smallest elements along `dim`. NaN propagates, and ties share the gradient.
Tensor amin(const Tensor& x, int dim, bool keepdim = false);
/// The i64 index of the first largest element along `dim`. A NaN wins over any number.
Tensor argmax(const Tensor& x, int dim, bool keepdim = false);
/// The i64 index of the first smallest element along `dim`. A NaN wins over any number.
Tensor argmin(const Tensor& x, int dim, bool keepdim = false);

/// Computes log(sum(exp(x))) along `dim` without overflow. A row of -∞ gives -∞ and zero gradients.
template <class = detail::Yields>
Tensor logsumexp(const Tensor& x, int dim, bool keepdim = false);
/// The variance along `dim`: the sum of the squared distances from the mean, divided by their
/// number less `correction`.
template <class = detail::Yields>
Tensor var(const Tensor& x, int dim, bool keepdim = false, double correction = 1);
/// The variance of all elements, with a correction of 1.
template <class = detail::Yields>
Tensor var(const Tensor& x);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

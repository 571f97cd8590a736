#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Reductions over all elements, or along `dim`, which `keepdim` leaves in place with extent 1.
namespace blksprs {

/// f16 and bf16 accumulate in f32; integers and booleans sum to i64.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, int dim, bool keepdim = false);
/// Sums over the axes along which `shape` broadcasts to x's: the gradient of broadcasting.
Tensor sum_to_size(const Tensor& x, const Shape& shape);
/// For a floating x; NaN over no elements.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int dim, bool keepdim = false);

/// The largest or smallest element. NaN propagates, and ties share the gradient.
Tensor max(const Tensor& x);
Tensor min(const Tensor& x);
Tensor amax(const Tensor& x, int dim, bool keepdim = false);
Tensor amin(const Tensor& x, int dim, bool keepdim = false);
/// The i64 index of the first largest or smallest element; a NaN wins.
Tensor argmax(const Tensor& x, int dim, bool keepdim = false);
Tensor argmin(const Tensor& x, int dim, bool keepdim = false);

}  // namespace blksprs

#pragma GCC visibility pop

#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup indexing Dense ops: indexing
/// These ops pick or add elements at given indices, which are i32 or i64. An index that is negative
/// or too large throws an Error. On the CPU that happens at once. On CUDA it happens at the next
/// host read or `synchronize`, so that a training step never waits.
/// @{

/// Looks up the rows of `weight`, [count, width], that `ids` name. The result has the shape of
/// `ids` with an axis of `width` added.
Tensor embedding(const Tensor& weight, const Tensor& ids);
/// Picks the entries along `dim` that the vector `index` names.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);
/// Picks one element of x for each element of `index`, in the shape of `index`. For a matrix and
/// `dim` 1, `out[i][j] = x[i][index[i][j]]`.
Tensor gather(const Tensor& x, int dim, const Tensor& index);

/// Returns x with each entry of `source` along `dim` added at the place that the vector `index`
/// names.
Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source);

/// Returns x with the elements of `source` in the places that `index` names, which is the reverse
/// of `gather`. For a matrix and `dim` 1, `out[i][index[i][j]] = source[i][j]`. `source` is a
/// number, or has x's type and the shape of `index`. A place that is named twice gets one of its
/// elements: on the CPU and in deterministic mode the last.
template <class = detail::Yields>
Tensor scatter(const Tensor& x, int dim, const Tensor& index, const Operand& source);
/// The same, but it adds the elements to those of x.
template <class = detail::Yields>
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Operand& source);

/// Adds an axis of `classes` to integer `ids`, with a 1 at each id and zeros elsewhere, in i64.
template <class = detail::Yields>
Tensor one_hot(const Tensor& ids, int64_t classes);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

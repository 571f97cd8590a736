#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Indices are i32 or i64. One that is negative or too large is an Error: at once on the CPU, and
// at the next host read or `synchronize` on CUDA, so that a training step never waits.
namespace blksprs {

/// The rows of `weight`, [count, width], that `ids` name: [ids' shape..., width].
Tensor embedding(const Tensor& weight, const Tensor& ids);
/// The entries along `dim` that the vector `index` names.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);
/// out[p] = x[p with its coordinate along `dim` replaced by index[p]], in the shape of `index`.
Tensor gather(const Tensor& x, int dim, const Tensor& index);

/// x with each entry of `source` along `dim` added at the place that the vector `index` names.
Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source);

}  // namespace blksprs

#pragma GCC visibility pop

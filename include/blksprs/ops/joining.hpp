#pragma once

#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// Joins tensors along an existing axis; their types promote.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0);
/// Views of ceil(extent / count) entries each along `dim`; the last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int dim = 0);
/// Consecutive views along `dim`, whose `sizes` add up to its extent.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes,
                                     int dim = 0);
/// One view for each index along `dim`, without that axis.
std::vector<Tensor> unbind(const Tensor& x, int dim = 0);

}  // namespace blksprs

#pragma GCC visibility pop

#pragma once

#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup joining Dense ops: joining and splitting
/// Joining copies the elements, and splitting gives views that share the memory.
/// @{

/// Joins tensors along an existing axis. Their types promote to a common one.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0);
/// Cuts x along `dim` into views of ceil(extent / count) entries each. The last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int dim = 0);
/// Cuts x along `dim` into consecutive views, whose `sizes` must add up to its extent.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes,
                                     int dim = 0);
/// Returns one view for each index along `dim`, without that axis.
std::vector<Tensor> unbind(const Tensor& x, int dim = 0);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

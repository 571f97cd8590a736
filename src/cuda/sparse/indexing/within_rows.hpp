// Gather and scatter along the last axis, where every element names one in its own row.
#pragma once

#include <optional>

#include "core/kernels/sparse/indexing.hpp"

namespace blksprs::cuda {

// As SparseIndexingKernels, for contiguous values. Each gives nothing if its kernel does not apply.
std::optional<Tensor> gather_within_rows(const Addressing& addressing, const Tensor& values);
std::optional<Tensor> scatter_add_within_rows(const Addressing& addressing, const Tensor& values);

}  // namespace blksprs::cuda

// Tensor-core kernels move rows in pieces of 16 bytes. A padded copy stands in for each tensor
// whose rows do not allow that.
#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs::cuda {

bool has_aligned_rows(const Tensor& x);
/// A contiguous copy of floating matrices, with zeros up to these extents. Its rows must be
/// aligned.
Tensor padded_copy(const Tensor& x, int64_t rows, int64_t cols);
/// x, or an aligned copy whose rows go on with zeros.
Tensor readable(Tensor x);
/// x, or uninitialised aligned memory to hand to `write_back` afterwards.
Tensor writable(const Tensor& x);
void write_back(const Tensor& x, const Tensor& written);

}  // namespace blksprs::cuda

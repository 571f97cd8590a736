#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;

  /// a [batch, m, k] times b [batch, k, n], of one floating type. No extent is 0.
  virtual Tensor multiply(const Tensor& a, const Tensor& b) const = 0;
};

}  // namespace blksprs

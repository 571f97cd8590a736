#pragma once

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

/// Moving blocks of any type. `dense` is [batch, rows, cols], with the layout's batch axes merged.
class BlockKernels {
 public:
  virtual ~BlockKernels() = default;

  /// The values of the layout's blocks, with zero padding.
  virtual Tensor take(const Tensor& dense, const Layout& layout) const = 0;
  /// Writes the blocks, less their padding, into `dense`.
  virtual void put(const Tensor& values, const Layout& layout, const Tensor& dense) const = 0;
  /// A copy of the values with zero padding.
  virtual Tensor zero_padding(const Tensor& values, const Layout& layout) const = 0;
};

}  // namespace blksprs

#pragma once

#include "blksprs/tensor.hpp"
#include "core/runtime/philox.cuh"

namespace blksprs {

enum class Distribution {
  /// A word's upper 24 bits times 2⁻²⁴.
  uniform,
  /// Box and Muller's transform of words (0, 1) and (2, 3): with u = 1 - uniform(first) and
  /// t = 2π uniform(second), they give sqrt(-2 log u) times cos t, then sin t.
  normal,
};

/// Element n in row-major order takes word n % 4 of position n / 4. Tensors are floating.
class RandomKernels {
 public:
  virtual ~RandomKernels() = default;

  /// Fills a contiguous tensor.
  virtual void fill(const Tensor& out, Distribution distribution, RandomStream random) const = 0;
  /// Also its own gradient.
  virtual Tensor dropout(const Tensor& x, const DropoutRule& rule) const = 0;
};

}  // namespace blksprs

#pragma once

#include <array>
#include <span>

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/elementwise.cuh"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

constexpr int kMostInputs = 3;

/// The loop over an elementwise call. Operand 0 is the result; numbers have strides of 0.
using ElementwiseLoop = StridedLoop<kMostInputs + 1>;

ElementwiseLoop elementwise_loop(const Tensor& out, std::span<const Operand> inputs);

/// An input's number in the compute type, which must hold it if that is i64.
template <class T>
T number_as(const Operand& input) {
  return input.integer() ? static_cast<T>(*input.integer()) : static_cast<T>(input.number());
}

class ElementwiseKernels {
 public:
  virtual ~ElementwiseKernels() = default;

  /// out = op(inputs), for an `out` that is not empty. Inputs of any type broadcast to it, and are
  /// converted to `compute` (f64, f32 or i64); an input may be `out` itself. Integer arithmetic
  /// wraps; floats become integers by truncating and saturating, NaN as 0.
  virtual void apply(ElementOp op, DType compute, const Tensor& out,
                     std::span<const Operand> inputs) const = 0;
};

}  // namespace blksprs

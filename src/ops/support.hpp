// What the op families share.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "blksprs/autograd.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/type_rules.hpp"
#include "ops/autocast.hpp"

/// For the instance of an op that yields (see `detail::Yields`), which GCC would otherwise hide.
#define BLKSPRS_EXPORTED __attribute__((visibility("default")))

namespace blksprs {

using Gradients = std::vector<Tensor>;

/// Saves x only if a gradient that needs it is wanted.
inline Saved<Tensor> saved_if(bool needed, const Tensor& x) {
  return needed && grad_enabled() ? Saved(x) : Saved<Tensor>();
}

/// The promoted type of the tensors among `a` and `b`.
DType common_type(std::string_view op, const Operand& a, const Operand& b);

/// op(inputs) over their broadcast shape, computed as `compute`, unrecorded.
/// Checks that they broadcast and share a device. At least one is a tensor.
Tensor elementwise(std::string_view name, ElementOp op, DType compute, DType result,
                   std::initializer_list<Operand> inputs);

/// `values` for the positions of x [batch..., heads, length, size], as a view that broadcasts to
/// x's rows. They are [length], or have x's batch axes, with or without the heads, each equal or 1.
Tensor per_position(std::string_view op, std::string_view name, const Tensor& values,
                    const Tensor& x);

// For the dense and the sparse form of an op.
void check_linear_arguments(const AnyTensor& x, const AnyTensor& weight, const Tensor& bias,
                            std::string_view op = "linear");
/// Checks the arguments too.
DType norm_result_type(std::string_view op, const AnyTensor& x, const Tensor& weight,
                       const Tensor& bias, double eps);

/// The smallest and the largest of an integer tensor, unless it is empty. Waits for the GPU.
std::optional<std::pair<int64_t, int64_t>> integer_range(const Tensor& x);

/// The logical coordinates of the value at row-major `position`.
std::string coordinates_text(const AnyTensor& x, int64_t position);

/// x as [outer, extent, inner], around one axis. It is a view if the strides allow.
inline Tensor stacked_at(const Tensor& x, int axis) {
  const AxisSplit split = split_at(x.shape(), axis);
  return reshaped(x, {split.outer, split.extent, split.inner});
}

/// The number of rows when the last axis is the columns.
inline int64_t row_count(const Tensor& x) { return leading(x.shape(), 1).numel(); }
inline Tensor as_rows(const Tensor& x) { return reshaped(x, {row_count(x), x.shape().back()}); }

}  // namespace blksprs

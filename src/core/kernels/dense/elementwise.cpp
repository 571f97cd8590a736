#include "core/kernels/dense/elementwise.hpp"

#include <algorithm>

#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

ElementwiseLoop strided_loop(const Tensor& out, std::span<const Operand> inputs) {
  std::array<Shape, kMostInputs + 1> strides;
  strides.fill(Shape(out.shape().size(), 0));
  strides[0] = out.strides();
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (inputs[n].is_number()) continue;
    const Tensor& input = inputs[n].tensor();
    strides[n + 1] = broadcast_strides(input.shape(), input.strides(), out.shape());
  }
  return {out.shape(), strides};
}

ElementwiseLoop flat_loop(int64_t count, std::span<const Operand> inputs) {
  ElementwiseLoop loop;
  loop.extents[0] = count;
  loop.strides[0][0] = 1;
  for (size_t n = 0; n < inputs.size(); ++n) loop.strides[0][n + 1] = inputs[n].is_number() ? 0 : 1;
  return loop;
}

}  // namespace

ElementwiseLoop elementwise_loop(const Tensor& out, std::span<const Operand> inputs) {
  const auto& result = impl_of(out);
  const auto lies_as_result = [&](const Operand& input) {
    if (input.is_number()) return true;
    const auto& x = impl_of(input.tensor());
    return x.shape == result.shape && x.strides == result.strides;
  };
  const bool is_flat = out.is_contiguous() && std::ranges::all_of(inputs, lies_as_result);
  return is_flat ? flat_loop(result.shape.numel(), inputs) : strided_loop(out, inputs);
}

}  // namespace blksprs

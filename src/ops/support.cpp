#include "ops/support.hpp"

#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"

namespace blksprs {

DType common_type(std::string_view op, const Operand& a, const Operand& b) {
  if (a.is_number() && b.is_number()) fail(op, "expected a tensor, got two numbers");
  if (!a.is_number()) check_defined(op, "the first operand", a.tensor());
  if (!b.is_number()) check_defined(op, "the second operand", b.tensor());
  return promote((a.is_number() ? b : a).tensor().dtype(),
                 (b.is_number() ? a : b).tensor().dtype());
}

Tensor elementwise(std::string_view name, ElementOp op, DType compute, DType result,
                   std::initializer_list<Operand> inputs) {
  Shape shape;
  std::optional<Device> device;
  for (const Operand& input : inputs) {
    if (input.is_number()) continue;
    if (!device) device = input.tensor().device();
    check_device(name, "every operand", input.tensor(), *device);
    const Shape& own = input.tensor().shape();
    if (own != shape) shape = shape.empty() ? own : broadcast_shapes(name, shape, own);
  }
  Tensor out = allocate(shape, result, device.value());
  apply(op, compute, out, inputs);
  return out;
}

std::optional<std::pair<int64_t, int64_t>> integer_range(const Tensor& x) {
  if (x.numel() == 0) return std::nullopt;
  const auto ends = stack({min(x), max(x)}).to_vector<int64_t>();
  return std::pair(ends[0], ends[1]);
}

Tensor per_position(std::string_view op, std::string_view name, const Tensor& values,
                    const Tensor& x) {
  check_min_rank(op, name, values, 1);
  check_device(op, name, values, x.device());
  const Shape rows = leading(x.shape(), 1);
  Tensor aligned = values.dim() == x.dim() - 2 ? values.unsqueeze(-2) : values;
  if (values.size(-1) != rows.back() || (aligned.dim() != 1 && aligned.dim() != x.dim() - 1) ||
      !broadcasts_to(aligned.shape(), rows)) {
    fail(op, "expected {} for positions {}, with no batch axes or each equal or 1, got {}", name,
         rows, values.shape());
  }
  return aligned;
}

void check_linear_arguments(const AnyTensor& x, const AnyTensor& weight, const Tensor& bias,
                            std::string_view op) {
  check_min_rank(op, "x", x, 1);
  check_defined(op, "weight", weight);
  if (weight.shape().size() != 2 || weight.shape()[1] != x.shape().back()) {
    fail(op, "expected x [..., in] and weight [out, in], got {} and {}", x.shape(), weight.shape());
  }
  if (bias.defined()) check_shape(op, "bias", bias, {weight.shape()[0]});
}

DType norm_result_type(std::string_view op, const AnyTensor& x, const Tensor& weight,
                       const Tensor& bias, double eps) {
  check_floating(op, "x", x);
  check_min_rank(op, "x", x, 1);
  check_non_negative(op, "eps", eps);
  DType dtype = autocast_result(x.dtype());
  for (const auto& [name, vector] : {std::pair("weight", weight), std::pair("bias", bias)}) {
    if (!vector.defined()) continue;
    check_floating(op, name, vector);
    check_device(op, name, vector, x.device());
    check_shape(op, name, vector, {x.shape().back()});
    dtype = promote(dtype, vector.dtype());
  }
  return dtype;
}

std::string coordinates_text(const AnyTensor& x, int64_t position) {
  const Shape shape = x.shape();
  if (x.is_sparse()) {
    const int64_t size = x.sparse().layout().block_size();
    const Block block = x.sparse().layout().blocks()[position / (size * size)];
    const int64_t row =
        block.batch * x.sparse().size(-2) + block.row * size + position / size % size;
    position = row * shape.back() + block.col * size + position % size;
  }
  return to_string(coordinates_of(shape, position));
}

}  // namespace blksprs

#include "ops/support.hpp"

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
    shape = broadcast_shapes(name, shape, input.tensor().shape());
  }
  Tensor out = allocate(shape, result, device.value());
  apply(op, compute, out, inputs);
  return out;
}

Tensor autocast_operand(std::string_view op, std::string_view name, const Tensor& x) {
  check_floating(op, name, x);
  return x.dtype() == DType::f64 ? x : x.to(autocast_dtype().value_or(x.dtype()));
}

DType autocast_result(DType dtype) { return autocast_dtype() ? compute_type(dtype) : dtype; }

}  // namespace blksprs

#include "ops/autocast.hpp"

#include "blksprs/autograd.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs {

DType autocast_type(std::string_view op, std::string_view name, const Tensor& x) {
  check_floating(op, name, x);
  return x.dtype() == DType::f64 ? x.dtype() : autocast_dtype().value_or(x.dtype());
}

Tensor autocast_operand(std::string_view op, std::string_view name, const Tensor& x) {
  return x.to(autocast_type(op, name, x));
}

void check_operand(std::string_view op, std::string_view name, const Tensor& x, DType dtype,
                   Device device) {
  const bool fits = autocast_type(op, name, x) == dtype;
  check_device(op, name, x, device);
  if (!fits) check_dtype(op, name, x, dtype);
}

Tensor operand_like(std::string_view op, std::string_view name, const Tensor& x,
                    const Tensor& first) {
  check_operand(op, name, x, first.dtype(), first.device());
  return x.to(first.dtype());
}

DType autocast_result(DType dtype) { return autocast_dtype() ? compute_type(dtype) : dtype; }

}  // namespace blksprs

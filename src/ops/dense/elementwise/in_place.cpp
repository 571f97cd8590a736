#include "ops/dense/elementwise/in_place.hpp"

#include "autograd/anomaly.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "ops/dense/elementwise/numbers.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// `source`, checked, in memory that writing `target` cannot disturb before it is read.
Tensor readable_source(std::string_view op, const Tensor& target, const Tensor& source) {
  check_defined(op, "the source", source);
  check_unrecorded(op, "the source", source);
  if (!broadcasts_to(source.shape(), target.shape())) {
    fail(op, "expected a source that broadcasts to {}, got {}", target.shape(), source.shape());
  }
  return may_overlap(target, source) ? copy_of(source, source.dtype()) : source;
}

void check_assignable(const Tensor& temporary) {
  if (!temporary.defined()) {
    fail("=",
         "the target is a temporary that is undefined, such as the grad() of a tensor without one; "
         "use set_grad");
  }
  if (is_sole_owner(temporary))
    fail("=", "the target is a temporary copy and not a view, so nothing would see the write");
}

Tensor& overwrite(std::string_view op, Tensor& target, const Tensor& source) {
  const OpScope scope(op, target, source);
  check_writable(op, target);
  const Tensor readable = readable_source(op, target, source);
  check_transfer(op, readable.device(), target.device());
  copy_into(target, readable);
  mark_changed(target);
  return target;
}

Tensor& update(std::string_view name, ElementOp op, Tensor& target, const Operand& other) {
  const OpScope scope(name, target, other);
  check_writable(name, target);
  const DType dtype = common_type(name, target, other);
  if (op == ElementOp::div || is_floating(dtype)) check_floating(name, "the target", target);
  if (target.dtype() == DType::boolean) fail(name, "expected a numeric target, got boolean");
  if (other.is_number()) {
    check_number(name, other, dtype);
    apply(op, dtype, target, {target, other});
  } else {
    check_device(name, "the source", other.tensor(), target.device());
    apply(op, dtype, target, {target, readable_source(name, target, other.tensor())});
  }
  mark_changed(target);
  check_result_for_nan(target);
  return target;
}

}  // namespace

void check_unrecorded(std::string_view op, std::string_view name, const Tensor& x) {
  if (grad_enabled() && x.requires_grad()) {
    fail(op, "{} requires a gradient, but in-place ops are never recorded; use NoGrad", name);
  }
}

void check_writable(std::string_view op, const Tensor& target) {
  check_defined(op, "the target", target);
  check_unrecorded(op, "the target", target);
  if (!target.is_writable()) fail(op, "the target wraps const data");
  for (int axis = 0; axis < target.dim() && target.numel() > 0; ++axis) {
    if (target.shape()[axis] > 1 && target.strides()[axis] == 0) {
      fail(op, "the target is broadcast along axis {}, so its elements share memory", axis);
    }
  }
}

void mark_changed(const Tensor& target) { ++impl_of(target).storage->version; }

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || a.numel() == 0 || b.numel() == 0) return false;
  const auto begin = [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.data<void>()); };
  const auto end = [&](const Tensor& x) {
    int64_t span = 1;
    for (int axis = 0; axis < x.dim(); ++axis) span += (x.shape()[axis] - 1) * x.strides()[axis];
    return begin(x) + span * element_size(x.dtype());
  };
  return begin(a) < end(b) && begin(b) < end(a);
}

Tensor& Tensor::copy_(const Tensor& source) & { return overwrite("copy_", *this, source); }

Tensor& Tensor::assign_number(const Operand& number) {
  check_assignable(*this);
  if (dtype() != DType::i64 || !number.integer()) return fill_(number.number());
  const OpScope scope("=", *this);
  check_writable("=", *this);
  apply(ElementOp::copy, DType::i64, *this, {number});  // a double would round it
  mark_changed(*this);
  return *this;
}

Tensor Tensor::operator=(const Tensor& source) && {  // NOLINT(misc-unconventional-assign-operator)
  check_assignable(*this);
  return overwrite("=", *this, source);
}

Tensor& Tensor::fill_(double value) & {
  const OpScope scope("fill_", *this);
  check_writable("fill_", *this);
  check_representable("fill_", value, dtype());
  fill(*this, value);
  mark_changed(*this);
  return *this;
}

Tensor& operator+=(Tensor& target, const Operand& other) {
  return update("+=", ElementOp::add, target, other);
}

Tensor& operator-=(Tensor& target, const Operand& other) {
  return update("-=", ElementOp::sub, target, other);
}

Tensor& operator*=(Tensor& target, const Operand& other) {
  return update("*=", ElementOp::mul, target, other);
}

Tensor& operator/=(Tensor& target, const Operand& other) {
  return update("/=", ElementOp::div, target, other);
}

}  // namespace blksprs

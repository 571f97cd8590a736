#include "core/tensor/copy.hpp"

#include "core/kernels/backend.hpp"
#include "core/kernels/dense/fusion.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs {

void apply(ElementOp op, DType dtype, const Tensor& out, std::initializer_list<Operand> inputs) {
  if (out.numel() == 0) return;
  backend(out.device()).elementwise.apply(op, compute_type(dtype), out, inputs);
}

void check_transfer(std::string_view op, Device from, Device to) {
  if (from.is_cpu() && to.is_cuda())
    refuse_any_capture(to, op, "replays would not read a tensor on the CPU");
}

void copy_into(const Tensor& target, const Tensor& source) {
  const Tensor local =
      source.device() == target.device() ? source : copy_to(source, target.device());
  apply(ElementOp::copy, source.dtype(), target, {local});
}

void fill(const Tensor& target, double value) {
  const DType dtype = target.dtype();
  apply(ElementOp::copy, is_floating(dtype) ? dtype : DType::f64, target, {value});
}

Tensor filled(const Shape& shape, double value, DType dtype, Device device) {
  Tensor result = allocate(shape, dtype, device);
  fill(result, value);
  return result;
}

Tensor counted(int64_t count, Device device) {
  static const BuiltInFusion columns(
      {ValueKind::integer}, [](const auto&) { return std::vector{variable(Variable::column)}; });
  Tensor numbers = allocate({count}, DType::i64, device);
  if (count > 0) columns({numbers}, {numbers});
  return numbers;
}

Tensor copy_of(const Tensor& x, DType dtype) {
  Tensor result = allocate(x.shape(), dtype, x.device());
  apply(ElementOp::copy, x.dtype(), result, {x});
  return result;
}

Tensor copy_to(const Tensor& x, Device device) {
  Tensor host = contiguous_of(x);
  if (x.device().is_cuda()) {
    Tensor downloaded = allocate(x.shape(), x.dtype(), Device::cpu());
    backend(x.device()).runtime.download(host, downloaded.data<void>());
    if (device.is_cpu()) return downloaded;
    host = downloaded;
  }
  return uploaded(host.data<void>(), x.shape(), x.dtype(), device);
}

Tensor contiguous_as(const Tensor& x, DType dtype) {
  return x.dtype() == dtype && x.is_contiguous() ? x : copy_of(x, dtype);
}

Tensor reshaped(const Tensor& x, const Shape& shape) {
  if (x.is_contiguous()) return strided_view(x, shape, contiguous_strides(shape));
  const auto strides = reshaped_strides(x.shape(), x.strides(), shape);
  if (strides) return strided_view(x, shape, *strides);
  const OpScope scope("reshape", x);
  return strided_view(copy_of(x, x.dtype()), shape, contiguous_strides(shape));
}

Tensor reshaped(Tensor&& x, const Shape& shape) {
  if (!is_sole_owner(x) || x.requires_grad() || !x.is_contiguous()) return reshaped(x, shape);
  auto& impl = impl_of(x);
  impl.strides = contiguous_strides(shape);
  impl.shape = shape;
  return std::move(x);
}

Tensor uploaded(const void* values, const Shape& shape, DType dtype, Device device) {
  Tensor result = allocate(shape, dtype, device);
  if (result.numel() > 0) backend(device).runtime.upload(values, result);
  return result;
}

Tensor uploaded_words(const void* words, size_t count, Device device) {
  Tensor table;
  backend(device).runtime.finish_now(device,
                                     [&] { table = uploaded(words, {count}, DType::i64, device); });
  return table;
}

}  // namespace blksprs

#include "blksprs/tensor.hpp"

#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/host_memory.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/lender.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

template <class... Arguments>
Tensor made_from(Arguments&&... arguments) {
  return detail::Access::wrap<Tensor>(
      std::make_shared<detail::TensorImpl>(std::forward<Arguments>(arguments)...));
}

}  // namespace

detail::TensorImpl& impl_of(const Tensor& tensor) {
  const auto& pointer = detail::Access::pointer(tensor);
  if (!pointer) fail("Tensor", "expected a defined tensor, got an undefined one");
  return *pointer;
}

Tensor tensor_over(std::shared_ptr<Storage> storage, const Shape& shape, const Shape& strides,
                   DType dtype, Device device) {
  return made_from(std::move(storage), 0, shape, strides, dtype, device);
}

Tensor allocate(const Shape& shape, DType dtype, Device device) {
  check_extents("Tensor", shape);
  const auto bytes = static_cast<size_t>(shape.numel()) * element_size(dtype);
  std::shared_ptr<Storage> storage = Lender::storage_for(shape, dtype, device);
  if (!storage) storage = backend(device).runtime.allocate(device, bytes);
  Tensor fresh = tensor_over(std::move(storage), shape, contiguous_strides(shape), dtype, device);
  OpScope::count(fresh);
  return fresh;
}

Tensor strided_view(const Tensor& x, const Shape& shape, const Shape& strides, int64_t offset) {
  const auto& base = impl_of(x);
  const int64_t bytes = offset == 0 || shape.numel() == 0 ? 0 : offset * element_size(base.dtype);
  return made_from(base.storage, base.data - base.storage->data + bytes, shape, strides, base.dtype,
                   base.device);
}

Tensor slice_view(const Tensor& x, int axis, int64_t begin, int64_t count) {
  Shape shape = x.shape();
  shape[axis] = count;
  return strided_view(x, shape, x.strides(), begin * x.strides()[axis]);
}

Tensor transposed_view(const Tensor& x, int first, int second) {
  Shape shape = x.shape();
  Shape strides = x.strides();
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
  return strided_view(x, shape, strides);
}

std::vector<Tensor> split_view(const Tensor& x, int axis, const std::vector<int64_t>& extents) {
  std::vector<Tensor> pieces;
  int64_t begin = 0;
  for (const int64_t extent : extents) {
    pieces.push_back(slice_view(x, axis, begin, extent));
    begin += extent;
  }
  return pieces;
}

Tensor joined_view(std::span<const Tensor> pieces, int axis) {
  const auto& first = impl_of(pieces.front());
  const int64_t pitch = first.strides[axis] * element_size(first.dtype);
  Shape shape = first.shape;
  int64_t extent = 0;
  for (const Tensor& tensor : pieces) {
    const auto& piece = impl_of(tensor);
    shape[axis] = piece.shape[axis];
    if (piece.storage != first.storage || piece.shape != shape || piece.strides != first.strides ||
        piece.data != first.data + extent * pitch || tensor.numel() == 0) {
      return {};
    }
    extent += piece.shape[axis];
  }
  shape[axis] = extent;
  return strided_view(pieces.front(), shape, first.strides);
}

bool is_sole_owner(const Tensor& x) {
  const auto& impl = detail::Access::pointer(x);
  return impl.use_count() == 1 && impl->storage.use_count() == 1 && !impl->storage->borrowed;
}

const Shape& Tensor::shape() const& { return impl_of(*this).shape; }
const Shape& Tensor::strides() const& { return impl_of(*this).strides; }
int64_t Tensor::size(int dim) const {
  const Shape& own = shape();
  return own[axis_of("size", dim, own)];
}
DType Tensor::dtype() const { return impl_of(*this).dtype; }
Device Tensor::device() const { return impl_of(*this).device; }
void* Tensor::address() const { return impl_of(*this).data; }
bool Tensor::is_writable() const { return impl_of(*this).storage->writable; }
bool Tensor::requires_grad() const { return impl_ && impl_->node; }
Tensor Tensor::detach() const { return strided_view(*this, shape(), strides()); }

bool Tensor::is_contiguous() const {
  const auto& impl = impl_of(*this);
  int64_t expected = 1;
  for (size_t axis = impl.shape.size(); axis-- > 0;) {
    if (impl.shape[axis] != 1 && impl.strides[axis] != expected) return numel() == 0;
    expected *= impl.shape[axis];
  }
  return true;
}

void Tensor::to_host(void* values, DType dtype) const {
  const Tensor source = contiguous_as(*this, dtype);
  backend(device()).runtime.download(source, values);
}

void Tensor::fail_to_hold(const char* op, size_t bytes) {
  fail_host_memory(op, formatted("{} bytes", bytes));
}

void Tensor::check_one_element() const {
  if (numel() != 1) fail("item", "expected one element, got shape {}", shape());
}

void Tensor::check_element_type(std::optional<DType> wanted, size_t bytes) const {
  if (wanted && *wanted != dtype())
    fail("data", "asked for {}, the tensor is {}", *wanted, dtype());
  if (bytes != static_cast<size_t>(element_size(dtype()))) {
    fail("data", "asked for elements of {} bytes, the tensor is {}", bytes, dtype());
  }
}

}  // namespace blksprs

#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string>

#include "blksprs/arguments.hpp"
#include "blksprs/error.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

/// @defgroup dlpack Sharing memory: DLPack
/// Include `<blksprs/dlpack.hpp>` to pass tensors to and from other libraries without a copy. It
/// uses your copy of DLPack's header, version 0.6 or later. The versioned forms need 1.0 or later.
///
/// DLPack carries neither gradients nor a stream, so work under a StreamGuard for the other
/// library's stream.
/// @{

namespace detail {

inline uint8_t dlpack_code(DType dtype) {
  constexpr uint8_t kBoolean = 6;  // it has a name from DLPack 0.8 on
  if (dtype == DType::boolean) return kBoolean;
  if (dtype == DType::bf16) return kDLBfloat;
  return is_floating(dtype) ? kDLFloat : kDLInt;
}

inline DType dtype_from(DLDataType type) {
  for (const TypeTraits& own : kTypeTraits) {
    if (type.code == dlpack_code(own.dtype) && type.bits == 8 * own.bytes && type.lanes == 1)
      return own.dtype;
  }
  throw Error("from_dlpack: blksprs lacks the type of code " + std::to_string(type.code) +
              " with " + std::to_string(type.lanes) + " × " + std::to_string(type.bits) + " bits");
}

inline Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)
    return Device::cuda(device.device_id);
  throw Error("from_dlpack: expected memory of the CPU or of CUDA, got device type " +
              std::to_string(device.device_type));
}

template <class Managed>
Managed* exported(const Tensor& x) {
  struct Export {
    Managed managed;
    Tensor tensor;
    Shape shape;
    Shape strides;
  };
  auto owner = std::make_unique<Export>();
  owner->tensor = x.detach();
  owner->shape = x.shape();
  owner->strides = x.strides();
  DLTensor& view = owner->managed.dl_tensor;
  view.data = x.numel() > 0 ? x.data<void>() : nullptr;  // as DLPack asks
  view.device = x.device().is_cpu() ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, x.device().index()};
  view.ndim = x.dim();
  view.dtype = {dlpack_code(x.dtype()), static_cast<uint8_t>(8 * element_size(x.dtype())), 1};
  view.shape = owner->shape.data();
  view.strides = owner->strides.data();
  owner->managed.manager_ctx = owner.get();
  owner->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &owner.release()->managed;
}

template <class Managed>
Tensor imported(Managed* managed, bool is_writable) {
  const DLTensor& view = managed->dl_tensor;
  if (view.ndim < 0 || (view.ndim > 0 && view.shape == nullptr))
    throw Error("from_dlpack: expected a shape, got none");
  const auto list = [&](const int64_t* first) {
    return first == nullptr ? Shape() : Shape(first, first + view.ndim);
  };
  const Options options{dtype_from(view.dtype), device_from(view.device)};
  const auto wrap = [&](auto* data) {
    return Tensor::from_blob(data, list(view.shape), list(view.strides), options, [managed] {
      if (managed->deleter != nullptr) managed->deleter(managed);
    });
  };
  void* data = view.data == nullptr ? nullptr : static_cast<char*>(view.data) + view.byte_offset;
  return is_writable ? wrap(data) : wrap(static_cast<const void*>(data));
}

}  // namespace detail

/// Lends x to another library. The memory stays alive until the receiver calls the deleter.
inline DLManagedTensor* to_dlpack(const Tensor& x) {
  check_defined("to_dlpack", "x", x);
  if (!x.is_writable()) throw Error("to_dlpack: x wraps const data, which this form cannot tell");
  return detail::exported<DLManagedTensor>(x);
}

/// Wraps another library's tensor, and calls its deleter when the last tensor over the memory is
/// gone. If this throws an Error, the caller still owns `managed`.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) detail::fail_undefined("from_dlpack", "the tensor");
  return detail::imported(managed, true);
}

#ifdef DLPACK_MAJOR_VERSION
/// Lends x in the versioned form, which also says whether the memory is read-only.
inline DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x) {
  check_defined("to_dlpack", "x", x);
  auto* managed = detail::exported<DLManagedTensorVersioned>(x);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = x.is_writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

/// Wraps a tensor in the versioned form. Read-only memory gives a tensor that is not writable.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) detail::fail_undefined("from_dlpack", "the tensor");
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    throw Error("from_dlpack: got a tensor of DLPack " + std::to_string(managed->version.major));
  return detail::imported(managed, (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0);
}
#endif

/// @}

}  // namespace blksprs

#pragma once

#include <concepts>

#include "blksprs/device.hpp"
#include "blksprs/dtype.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// How to make a tensor. Wherever Options goes, a Device or a DType alone goes too.
struct Options {
  DType dtype = DType::f32;
  Device device = Device::cpu();
  bool requires_grad = false;
};

namespace detail {

template <class T>
concept SingleOption = std::same_as<T, Device> || std::same_as<T, DType>;

inline Options as_options(Device device) { return {.device = device}; }
inline Options as_options(DType dtype) { return {.dtype = dtype}; }

}  // namespace detail
}  // namespace blksprs

#pragma GCC visibility pop

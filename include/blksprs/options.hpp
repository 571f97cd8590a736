#pragma once

#include <concepts>

#include "blksprs/device.hpp"
#include "blksprs/dtype.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup tensors
/// @{

/// The settings of a new tensor. A function that makes a tensor also takes a Device or a DType
/// alone in their place.
struct Options {
  DType dtype = DType::f32;       ///< The type of the elements.
  Device device = Device::cpu();  ///< Where the elements are stored.
  bool requires_grad = false;     ///< Whether the tensor collects a gradient in backward.
};

namespace detail {

template <class T>
concept SingleOption = std::same_as<T, Device> || std::same_as<T, DType>;

inline Options as_options(Device device) { return {.device = device}; }
inline Options as_options(DType dtype) { return {.dtype = dtype}; }

}  // namespace detail

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

// Argument checks. Each throws an Error that names the op and the argument.
#pragma once

#include <string_view>

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

[[noreturn]] void fail_undefined(std::string_view op, std::string_view name);

/// For any handle: Tensor, BlksprsTensor, Layout or Pattern.
template <class Handle>
void check_defined(std::string_view op, std::string_view name, const Handle& handle) {
  if (!handle.defined()) fail_undefined(op, name);
}

// These also check that x is defined.
void check_floating(std::string_view op, std::string_view name, const Tensor& x);
void check_integer(std::string_view op, std::string_view name, const Tensor& x);
void check_dtype(std::string_view op, std::string_view name, const Tensor& x, DType dtype);
void check_device(std::string_view op, std::string_view name, const Tensor& x, Device device);
void check_shape(std::string_view op, std::string_view name, const Tensor& x, const Shape& shape);
void check_min_rank(std::string_view op, std::string_view name, const Tensor& x, int rank);

/// No extent is negative, and sizes in bytes cannot overflow.
void check_extents(std::string_view op, const Shape& shape);
void check_block_size(std::string_view op, int block_size);
void check_probability(std::string_view op, std::string_view name, double probability);
/// Finite and not negative.
void check_non_negative(std::string_view op, std::string_view name, double value);
void check_positive(std::string_view op, std::string_view name, int64_t value);
/// An integer type holds `number` exactly; a floating one holds any.
void check_representable(std::string_view op, double number, DType dtype);

/// Throws for an index that a kernel found outside [0, extent).
[[noreturn]] void fail_index(std::string_view op, int64_t index, int64_t position, int64_t extent);

}  // namespace blksprs

// Argument checks beyond the public ones. Each throws an Error that names the op and the argument.
#pragma once

#include <string_view>

#include "blksprs/arguments.hpp"

namespace blksprs {

using detail::fail_undefined;

// Every op calls these, so they spare a dense tensor its conversion to an AnyTensor.
inline void check_floating(std::string_view op, std::string_view name, const Tensor& x) {
  if (!x.defined() || !is_floating(x.dtype())) check_floating(op, name, AnyTensor(x));
}
inline void check_device(std::string_view op, std::string_view name, const Tensor& x,
                         Device device) {
  if (!x.defined() || x.device() != device) check_device(op, name, AnyTensor(x), device);
}
inline void check_min_rank(std::string_view op, std::string_view name, const Tensor& x, int rank) {
  if (!x.defined() || x.dim() < rank) check_min_rank(op, name, AnyTensor(x), rank);
}

/// No extent is negative, and sizes in bytes cannot overflow.
void check_extents(std::string_view op, const Shape& shape);

void check_probability(std::string_view op, std::string_view name, double probability);
/// Finite and not negative.
void check_non_negative(std::string_view op, std::string_view name, double value);
void check_positive(std::string_view op, std::string_view name, int64_t value);
/// An integer type holds `number` exactly; a floating one holds any.
void check_representable(std::string_view op, double number, DType dtype);

/// Throws for the `count` of a group, which with those before it gives too many rows or too few.
[[noreturn]] void fail_counts(int64_t count, int64_t group, int64_t rows);

/// Throws for an index that a kernel found outside [0, extent).
[[noreturn]] void fail_index(std::string_view op, int64_t index, int64_t position, int64_t extent);

}  // namespace blksprs

// Argument checks beyond the public ones. Each throws an Error that names the op and the argument.
#pragma once

#include <string_view>

#include "blksprs/arguments.hpp"

namespace blksprs {

using detail::fail_undefined;

/// No extent is negative, and sizes in bytes cannot overflow.
void check_extents(std::string_view op, const Shape& shape);

void check_probability(std::string_view op, std::string_view name, double probability);
/// Finite and not negative.
void check_non_negative(std::string_view op, std::string_view name, double value);
void check_positive(std::string_view op, std::string_view name, int64_t value);
/// An integer type holds `number` exactly; a floating one holds any.
void check_representable(std::string_view op, double number, DType dtype);

/// Throws for an index that a kernel found outside [0, extent).
[[noreturn]] void fail_index(std::string_view op, int64_t index, int64_t position, int64_t extent);

}  // namespace blksprs

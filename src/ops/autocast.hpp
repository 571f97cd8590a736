// The types in which ops take their operands and give their results, under Autocast or not.
#pragma once

#include <string_view>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// The type in which a product takes a floating operand, as Autocast asks.
DType autocast_type(std::string_view op, std::string_view name, const Tensor& x);
/// Throws unless a product would take x in that type, on that device.
void check_operand(std::string_view op, std::string_view name, const Tensor& x, DType dtype,
                   Device device);
/// A floating operand of a product, cast as Autocast asks.
Tensor autocast_operand(std::string_view op, std::string_view name, const Tensor& x);
/// The same, checked to be of the type and on the device of the `first` operand.
Tensor operand_like(std::string_view op, std::string_view name, const Tensor& x,
                    const Tensor& first);
/// The result type of a norm or a loss on `dtype`: at least f32 under Autocast.
DType autocast_result(DType dtype);

}  // namespace blksprs

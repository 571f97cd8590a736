// The rules for writing into a caller's tensor.
#pragma once

#include <string_view>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// Throws if the op would have to be recorded for x: it is in a graph, outside NoGrad.
void check_unrecorded(std::string_view op, std::string_view name, const Tensor& x);
/// Throws unless `target` may be overwritten.
void check_writable(std::string_view op, const Tensor& target);
/// Makes every Saved copy of `target` stale.
void mark_changed(const Tensor& target);
/// Whether the address ranges of two tensors meet.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace blksprs

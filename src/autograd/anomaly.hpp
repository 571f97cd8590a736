// The checks behind DetectAnomaly. Outside it they do nothing.
#pragma once

#include <span>

#include "autograd/node.hpp"

namespace blksprs {

/// For the op in progress. A view of an input has made nothing, and passes.
void check_result_for_nan(const Tensor& result, std::span<const Tensor> inputs = {});

/// For what has gathered at a slot, last from `sender`. A NaN in edge padding passes.
void check_gradient_for_nan(const OpCall& sender, const Tensor& grad, const Slot& slot);

}  // namespace blksprs

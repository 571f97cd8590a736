#pragma once

#include <vector>

#include "autograd/node.hpp"

namespace blksprs {

/// Sends `grad` back from `result`, and no further than to the nodes whose order is below `oldest`.
/// Returns what arrives at each of `edges`, which may be undefined.
std::vector<Tensor> gradients_at(const std::vector<Edge>& edges, int64_t oldest,
                                 const Tensor& result, const Tensor& grad);

}  // namespace blksprs

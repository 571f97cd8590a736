// Passes over all of a model's gradients at once.
#pragma once

#include <vector>

#include "blksprs/tensor.hpp"

namespace blksprs::nn {

/// The gradients of those that have one and are not empty, each once, in a list for each device.
std::vector<std::vector<Tensor>> gradients_by_device(const std::vector<Tensor>& parameters);

// These take one such list. The scalars are f64, on its device.
Tensor sum_of_squares(const std::vector<Tensor>& grads);
void scale_all(const std::vector<Tensor>& grads, const Tensor& factor);

}  // namespace blksprs::nn

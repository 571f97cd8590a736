#pragma once

#include <cmath>

#include "blksprs/nn/module.hpp"
#include "blksprs/ops/arithmetic.hpp"

namespace blksprs::nn {

/// `draw(device)`, unless the Placement wants no initial values.
inline Tensor drawn(const Shape& shape, const std::function<Tensor(Device)>& draw) {
  const auto [device, dtype, initialises] = Placement::current().value_or(PlacementOptions());
  return initialises ? draw(device) : Tensor::empty(shape, {dtype, device});
}

/// Uniform values for a layer in which each output has `inputs` inputs.
inline Tensor initial_values(const Shape& shape, double inputs) {
  return drawn(shape, [&](Device device) {
    return (2 * Tensor::rand(shape, device) - 1) * (1 / std::sqrt(inputs));
  });
}

}  // namespace blksprs::nn

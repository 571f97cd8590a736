#pragma once

#include <optional>

#include "core/kernels/dense/normalization.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

// One pass each, for contiguous tensors. They give nothing for a problem that they cannot take.
std::optional<NormResult> norm_in_registers(const Context& context, const NormProblem& problem);
std::optional<NormGradients> norm_in_registers(const Context& context,
                                               const NormGradientProblem& problem);

}  // namespace blksprs::cuda

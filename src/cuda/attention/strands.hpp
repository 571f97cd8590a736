// Attention under a dilated pattern, as dense problems on the strands of core/pattern/strands.hpp.
// Their tensors are views [strands, all heads, length, size], so kernels know nothing of them.
#pragma once

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/strands.hpp"

namespace blksprs::cuda {

/// The bundles of a problem. There are none with dropout, which decides on neighbouring keys at
/// once, and with a sparse bias.
std::vector<Bundle> bundles_of(const AttentionProblem& problem);

/// As the members of `kernels`, which they call for each bundle.
Tensor forward_by_strands(const AttentionKernels& kernels, const std::vector<Bundle>& bundles,
                          const AttentionProblem& problem, const Tensor& out);
void backward_by_strands(const AttentionKernels& kernels, const std::vector<Bundle>& bundles,
                         const AttentionProblem& problem, const AttentionOutputs& results,
                         const AttentionOutputs& incoming, const AttentionGradients& gradients,
                         const ScoreGradients& score_gradients);

}  // namespace blksprs::cuda

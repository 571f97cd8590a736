// Attention's options as one expression.
#pragma once

#include "ops/attention/problem.hpp"

namespace blksprs {

/// Checks the options that make up the scores, [batch..., queries, keys], and calls the user's
/// function. The tensors that all of those read are added to the operands.
ScoreFunction traced_score(std::string_view op, const AttentionOptions& options,
                           const Shape& scores, const Tensor& lengths, const ScorePart* part,
                           AttentionOperands& operands);

}  // namespace blksprs

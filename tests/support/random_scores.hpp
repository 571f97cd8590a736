// Seeded score functions, each as an expression and as the same maths in dense ops.
#pragma once

#include "blksprs/blksprs.hpp"

namespace blksprs::testing {

/// Of the vector that they look up.
constexpr int64_t kRandomTableSize = 11;

/// The values stay moderate, whatever the scores.
Expr random_score(uint64_t seed, const AttentionPair& pair, const Tensor& table);
/// For scores [batch..., heads, queries, keys] on the CPU.
Tensor random_score(uint64_t seed, const Tensor& scores, const Tensor& table);

}  // namespace blksprs::testing

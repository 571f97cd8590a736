// Random pattern expressions, for the tests of both planners.
#pragma once

#include <random>

#include "core/pattern/plan.hpp"
#include "support/support.hpp"

namespace blksprs::testing {

constexpr int64_t kLongest = 256;

/// The coordinates of each pair, to broadcast against each other.
inline Tensor query_index(int64_t length) {
  return Tensor::arange(length, DType::i64).unsqueeze(1);
}
inline Tensor key_index(int64_t length) { return Tensor::arange(length, DType::i64); }

/// A pattern beside the mask that it should have, worked out with dense ops.
struct Expected {
  Pattern pattern;
  Tensor mask;
};

/// Over n queries and keys, for a batch of [2, 2]. Most of its tensors are on `device`.
Expected random_expression(std::mt19937& random, int64_t n, int depth, Device device);
/// The same with a random length, and at times only the last queries of each sequence.
Expected random_pattern(std::mt19937& random, int trial, Device device);

/// [batch, kLongest, kLongest].
Tensor padded_mask(const Tensor& mask);

/// Checks that the plans by queries and by keys show exactly the mask, for one of several shapes.
void check_plans(const Tensor& mask, int trial,
                 const std::function<TilePlan(PlanRows, TileShape)>& plan);

}  // namespace blksprs::testing

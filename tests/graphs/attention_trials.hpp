// Ways to make a step of attention harder, with inputs that the definition copes with.
#pragma once

#include "graphs/builder.hpp"

namespace blksprs::testing::graphs {

/// The operands, by position. Each relation then has four: two coordinates, and their validity.
enum Slot {
  kQuery,
  kKey,
  kValue,
  kBias,
  kMaskedOut,
  kSlopes,
  kTable,
  kLookedUp,
  kSinks,
  kRelations
};

/// The op, but not its twin, gets NaN or infinity wherever no `visible` pair looks: in q, k, v, the
/// bias and the incoming gradient.
Step with_hidden_poison(Builder& g, Step step, const Tensor& visible);

/// Rounds q and k to whole numbers, through which no gradient flows. Under a huge scale their
/// scores are then exact, and often equal.
Step with_whole_products(Step step);

/// Puts -1e9 or a lower number into the bias, at some pairs and on all keys of some queries. Those
/// queries become zero, so that it does not matter which type absorbs their scores.
Step with_added_mask(Builder& g, Step step, const Tensor& visible);

}  // namespace blksprs::testing::graphs

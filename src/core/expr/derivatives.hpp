// The derivatives of an expression, as more instructions.
#pragma once

#include "core/expr/code.hpp"

namespace blksprs {

/// Adds the derivative of `result` by each of `inputs` to the code, and returns those values. No
/// input's operands are looked at. A derivative that is always 0 or 1 is that literal.
std::vector<int> add_derivatives(Code& code, int result, std::span<const int> inputs);

/// A result, and the value that is its gradient.
struct Seed {
  int result;
  int gradient;
};
constexpr int kNoGradient = -1;

/// Adds the gradient of each of `inputs` to the code, and returns those values or kNoGradient.
/// `has_columns` tells for each value whether it has a row's columns. One that has none gets the
/// sum of what the columns pass to it.
std::vector<int> add_gradients(Code& code, std::span<const Seed> seeds, std::span<const int> inputs,
                               const std::vector<bool>& has_columns);

/// The loads from tables that learn, given a flag for each slot.
std::vector<int> learning_loads(const Code& code, const std::vector<bool>& learns);

/// For each value, whether a gradient flows from it to one of `inputs`.
std::vector<bool> leads_to(const Code& code, std::span<const int> inputs);

}  // namespace blksprs

// Compares a tensor with its f64 reference, within the tolerances of `check_against_reference`.
#pragma once

#include <string>
#include <vector>

#include "blksprs/blksprs.hpp"

namespace blksprs::testing::graphs {

/// Both tensors are dense, in f64 and on the CPU.
struct Comparison {
  /// Empty if they agree; otherwise where they differ most, and both values.
  std::string disagreement() const;

  Tensor got;
  Tensor reference;
  /// The type in which `got` was computed.
  DType dtype;
  /// What a reference of all zeros is measured against.
  double input_scale;
  /// For an ill-conditioned case: the reference again, under several trials of `Rounding`.
  std::vector<Tensor> rounded_references{};
};

}  // namespace blksprs::testing::graphs

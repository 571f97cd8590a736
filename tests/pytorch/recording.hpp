// The cases that record.py ran in PyTorch, read from tests/data/pytorch.safetensors.
//
// A header for each tensor would outweigh its elements, so the file has one vector for each type,
// and lists in its metadata, with semicolons between entries:
//   tensors       "f32 2 3": the next elements of that type's vector. "@7" names entry 7.
//   cases.FAMILY  "op match gradient_match types dy arguments... > results... > gradients..."
// An argument is a tensor (with a ' if it learns), a number, or "-" for none.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "blksprs/tensor.hpp"

namespace blksprs::testing::pytorch {

/// How a tensor must agree with PyTorch's. Integers, infinities and NaNs always agree exactly.
enum class Match {
  bits,   ///< equal, with zeros of the same sign
  equal,  ///< equal as numbers
  each,   ///< each element within its type's tolerance, so that a huge one hides no other
  norm,   ///< the whole and each row within the tolerance, as in check_against_reference
  error,  ///< the op throws
};

struct Argument {
  Operand value;
  bool learns = false;
};

struct Case {
  std::string op{};
  Match match{};
  Match gradient_match{};
  /// If not 0, the results are f64, and the floating arguments take this many of kFloatTypes.
  int types = 0;
  /// Repeated, it is the gradient that arrives at each result.
  Tensor dy{};
  std::vector<Argument> arguments{};
  std::vector<Tensor> results{};
  /// Of the arguments that learn.
  std::vector<Tensor> gradients{};
};

struct Recording {
  std::string version{};
  size_t count = 0;
  std::map<std::string, std::vector<Case>> families{};
};

/// Its tensors are on the CPU.
const Recording& recording();

}  // namespace blksprs::testing::pytorch

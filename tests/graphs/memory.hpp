// The ways in which the same elements can lie in memory.
#pragma once

#include <string>

#include "blksprs/blksprs.hpp"

namespace blksprs::testing::graphs {

enum class Memory {
  contiguous,
  transposed,    ///< column by column
  heads_inside,  ///< the two axes before the last are swapped, as in attention's usual operands
  sliced,        ///< a gap after each row, which keeps its alignment
  stepped,       ///< a gap after each element
  misaligned,    ///< one element past an aligned address
  expanded,      ///< each row repeats its first element, as the gradient of a sum does
};
std::string to_string(Memory memory);

/// A tensor of x's kind and layout.
AnyTensor with_values(const AnyTensor& x, const Tensor& values);

/// x on a device, in its type if x is floating. The gaps hold NaN.
AnyTensor placed(const AnyTensor& x, Options options, Memory memory);

}  // namespace blksprs::testing::graphs

// Calling the ops of the table.
#pragma once

#include "op_table/op_case.hpp"

namespace blksprs::testing {

using Inputs = std::vector<AnyTensor>;

std::vector<OpCase> all_rows();

Inputs drawn(const std::vector<Input>& input_set);
/// On `device`, with the floating ones as `dtype`.
Inputs placed(Inputs inputs, DType dtype, Device device);

/// The result and the gradients of one call, with the same random numbers each time.
Tensor all_outputs(const OpCase& row, const Inputs& inputs);

}  // namespace blksprs::testing

#include "op_table/calls.hpp"

namespace blksprs::testing {

std::vector<OpCase> all_rows() {
  OpTable table;
  for (const auto add_rows :
       {add_elementwise_rows,     add_view_rows,          add_indexing_rows,
        add_sorting_rows,         add_reduction_rows,     add_rotary_rows,
        add_matmul_rows,          add_normalization_rows, add_softmax_rows,
        add_random_rows,          add_fused_rows,         add_sparse_elementwise_rows,
        add_sparse_row_rows,      add_block_rows,         add_sparse_indexing_rows,
        add_sparse_matmul_rows,   add_attention_rows,     add_attention_option_rows,
        add_attention_score_rows, add_selection_rows,     add_page_rows,
        add_shifting_rows}) {
    add_rows(table);
  }
  return table.rows;
}

Inputs placed(Inputs inputs, DType dtype, Device device) {
  const auto place = [&](const auto& x) -> AnyTensor {
    return x.to(is_floating(x.dtype()) ? dtype : x.dtype()).to(device);
  };
  for (AnyTensor& x : inputs) x = x.is_sparse() ? place(x.sparse()) : place(x.dense());
  return inputs;
}

Inputs drawn(const std::vector<Input>& input_set) {
  Inputs inputs;
  for (const Input& input : input_set) inputs.push_back(input());
  return inputs;
}

Tensor all_outputs(const OpCase& row, const Inputs& inputs) {
  set_generator_state({});
  Inputs leaves;
  std::vector<Tensor> learning;
  for (const AnyTensor& x : inputs) {
    const Tensor values = x.values().detach().set_requires_grad(is_floating(x.dtype()));
    leaves.push_back(x.is_sparse() ? AnyTensor(BlksprsTensor(x.sparse().layout(), values))
                                   : values);
    if (values.requires_grad()) learning.push_back(values);
  }
  const Tensor result = row.f({leaves}).values();
  std::vector<Tensor> outputs;
  if (result.requires_grad())
    outputs = gradients(result, learning,
                        Tensor::randn(result.shape(), {result.dtype(), result.device()}));
  outputs.push_back(result.detach());
  for (Tensor& x : outputs) x = x.flatten().to(DType::f64).to(Device::cpu());
  return cat(outputs);
}

}  // namespace blksprs::testing

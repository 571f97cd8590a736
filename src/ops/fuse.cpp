#include "blksprs/ops/fuse.hpp"

#include "core/expr/node.hpp"
#include "ops/dense/fusion/fused_op.hpp"
#include "ops/sparse/fusion.hpp"
#include "ops/support.hpp"

namespace blksprs::detail {

constexpr auto kFuseOp = "fuse";

Expr FuseCall::argument(const Tensor& input) { return add(input); }
Expr FuseCall::argument(const BlksprsTensor& input) { return add(input); }

Expr FuseCall::add(AnyTensor x) {
  check_defined(kFuseOp, "every input", x);
  if (inputs_.size() == kMostFusedInputs)
    fail(kFuseOp, "expected at most {} tensors", kMostFusedInputs);
  if (inputs_.empty()) {
    inputs_.reserve(4);
    arguments_.reserve(4);
  } else {
    check_device(kFuseOp, "every input", x, inputs_[0].device());
  }
  arguments_.push_back(input(static_cast<int>(inputs_.size()), x.dtype(), x.shape()));
  inputs_.push_back(std::move(x));
  return arguments_.back();
}

std::vector<AnyTensor> FuseCall::finish(std::span<const Expr> results) const {
  if (inputs_.empty()) fail(kFuseOp, "expected a tensor among the inputs, got only numbers");
  if (std::ranges::any_of(inputs_, &AnyTensor::is_sparse))
    return sparse_fused_op(inputs_, arguments_, results);
  std::vector<Tensor> dense(inputs_.size());
  std::ranges::transform(inputs_, dense.begin(), &AnyTensor::dense);
  std::vector<Tensor> outputs = fused_op(dense, arguments_, results);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace blksprs::detail

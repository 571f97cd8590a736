#include "ops/dense/fusion/fused_op.hpp"

#include "autograd/anomaly.hpp"
#include "autograd/node.hpp"
#include "ops/dense/fusion/gradient.hpp"

namespace blksprs {
namespace {

constexpr auto kFusedOp = "fuse";

/// A result that depends on no input takes the shape of all of them.
uint64_t inputs_of(const Expr& result) {
  const uint64_t inputs = node_of(result).tensor.inputs;
  return inputs != 0 ? inputs : ~uint64_t{0};
}

/// Of the rows and columns over which those inputs range.
Shape shape_of(std::span<const Tensor> inputs, uint64_t chosen) {
  Shape shape;
  for (size_t n = 0; n < inputs.size(); ++n) {
    const Shape& own = inputs[n].shape();
    if ((chosen >> n & 1) != 0 && own != shape)
      shape = shape.empty() ? own : broadcast_shapes(kFusedOp, shape, own);
  }
  return shape;
}

Shape result_shape(const Expr& result, Shape shape) {
  const AsTensor& own = node_of(result).tensor;
  if (own.inputs != 0 && !own.has_columns && !shape.empty()) shape.back() = 1;
  return shape;
}

void check_has_elements(const Fusion& fusion) {
  for (const Instruction& step : fusion.code) {
    if (step.form == Instruction::kReduction && step.reduction() != ReduceOp::sum)
      fail(name_of(step.reduction()), "expected elements, got rows without any");
  }
}

/// For results that all range over `shape`.
std::vector<Tensor> one_kernel(std::span<const Tensor> inputs, std::span<const Expr> arguments,
                               std::span<const Expr> results, const Shape& shape) {
  std::vector<int> values;
  Formula formula = formula_of(kFusedOp, results, arguments, values);
  const Fusion& fusion = Fusion::of(formula.code, values);
  const Device device = inputs[0].device();
  check_tables(kFusedOp, formula, device, shape.numel() > 0);
  if (!shape.empty() && shape.back() == 0) check_has_elements(fusion);

  uint64_t used = 0;
  bool is_wide = false;
  std::vector<Tensor> outputs;
  for (const Expr& result : results) {
    used |= node_of(result).tensor.inputs;
    is_wide |= node_of(result).tensor.has_f64;
    outputs.push_back(allocate(result_shape(result, shape), result_type(result), device));
  }
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (size_t n = 0; n < inputs.size(); ++n)
    operands.push_back((used >> n & 1) != 0 ? Operand(inputs[n]) : 0);
  for (Tensor& table : formula.tables) table = table.contiguous();
  const OpScope scope(kFusedOp, formula.tables);
  const FusedCall call{fusion,
                       is_wide ? DType::f64 : DType::f32,
                       device,
                       shape,
                       operands,
                       outputs,
                       {},
                       formula.numbers,
                       formula.tables};
  if (std::ranges::any_of(outputs, [](const Tensor& y) { return y.numel() > 0; }))
    backend(device).fusion.run(call);
  if (!grad_enabled() && !anomaly_detection_enabled()) return outputs;

  std::vector<Tensor> sources;
  sources.reserve(operands.size() + formula.tables.size());
  for (const Operand& x : operands) sources.push_back(x.tensor());
  sources.insert(sources.end(), formula.tables.begin(), formula.tables.end());
  if (std::ranges::none_of(sources, &Tensor::requires_grad) && !anomaly_detection_enabled())
    return outputs;
  FusedGradient gradient(call, std::move(formula.numbers));
  outputs = attach_gradient(std::move(outputs), sources, std::move(gradient));
  const auto recorded = std::ranges::find_if(outputs, &Tensor::requires_grad);
  if (recorded != outputs.end()) impl_of(*recorded).node->fills_unused = false;
  return outputs;
}

}  // namespace

DType result_type(const Expr& result) {
  const ExprNode& node = node_of(result);
  constexpr std::array kOfNumbers{DType::boolean, DType::i64, DType::f32};
  return node.tensor.dtype.value_or(kOfNumbers.at(static_cast<size_t>(node.kind)));
}

std::vector<Tensor> fused_op(std::span<const Tensor> inputs, std::span<const Expr> arguments,
                             std::span<const Expr> results) {
  const OpScope scope(kFusedOp, inputs);
  const Shape whole = shape_of(inputs, ~uint64_t{0});
  const auto range_of = [&](const Expr& result) { return shape_of(inputs, inputs_of(result)); };
  if (std::ranges::all_of(results, [&](const Expr& result) { return range_of(result) == whole; }))
    return one_kernel(inputs, arguments, results, whole);
  std::vector<Tensor> outputs;
  for (const Expr& result : results)
    outputs.push_back(one_kernel(inputs, arguments, {&result, 1}, range_of(result))[0]);
  return outputs;
}

}  // namespace blksprs

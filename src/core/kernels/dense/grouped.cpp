#include "core/kernels/dense/grouped.hpp"

#include "core/expr/derivatives.hpp"

namespace blksprs {

std::optional<Gate> Gate::of(const std::function<Expr(const Expr&)>& activation, DType dtype) {
  const std::array arguments{input(0, dtype, {2, 2})};
  const Expr result = activation(arguments[0]);
  std::vector<int> values;
  Formula formula = formula_of("fuse", {&result, 1}, arguments, values);
  Code& code = formula.code;
  if (!formula.tables.empty() || node_of(result).tensor.has_f64 ||
      node_of(result).kind != ValueKind::floating || Fusion::of(code, values).needs_rows)
    return {};
  const int gate = code.add({Instruction::kInput, ValueKind::floating, 0});
  values.push_back(add_derivatives(code, values[0], {&gate, 1})[0]);
  return Gate{&Fusion::of(code, values), std::move(formula.numbers)};
}

}  // namespace blksprs

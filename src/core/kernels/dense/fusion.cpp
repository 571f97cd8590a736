#include "core/kernels/dense/fusion.hpp"

#include <tuple>

#include "core/kernels/backend.hpp"
#include "core/runtime/lasting.hpp"

namespace blksprs {
namespace {

Fusion pruned(const Code& code, std::span<const int> results) {
  const std::vector<bool> needed = code.needed_for(results);
  Fusion fusion;
  std::vector<int> renamed(code.size());
  std::vector<size_t> passes_before(code.size());
  for (int value = 0; value < code.size(); ++value) {
    if (!needed[value]) continue;
    Instruction step = code[value];
    for (int& operand : step.operands) {
      passes_before[value] = std::max(passes_before[value], passes_before[operand]);
      operand = renamed[operand];
    }
    renamed[value] = fusion.code.add(step);
    if (step.form != Instruction::kReduction) continue;
    fusion.stages.resize(std::max(fusion.stages.size(), ++passes_before[value]));
    fusion.stages[passes_before[value] - 1].push_back(renamed[value]);
  }
  for (const int result : results) fusion.results.push_back(renamed[result]);
  fusion.needs_rows = !fusion.stages.empty() || fusion.code.uses(Variable::column) ||
                      fusion.code.uses(Variable::columns);
  return fusion;
}

}  // namespace

const Fusion& Fusion::of(const Code& code, std::span<const int> results) {
  static const Lasting<std::tuple<std::vector<int>, Code>, Fusion> known;
  const std::vector listed(results.begin(), results.end());
  return known.get(std::tie(listed, code), [&] { return pruned(code, results); });
}

BuiltInFusion::BuiltInFusion(std::initializer_list<ValueKind> inputs,
                             const std::function<Exprs(const Exprs&)>& f) {
  Exprs arguments;
  for (const ValueKind kind : inputs) {
    const DType dtype = kind == ValueKind::floating ? DType::f32 : DType::i64;
    arguments.push_back(input(static_cast<int>(arguments.size()), dtype, {2}));
  }
  std::vector<int> results;
  Formula formula = formula_of("fuse", f(arguments), arguments, results);
  fusion_ = &Fusion::of(formula.code, results);
  numbers_ = std::move(formula.numbers);
}

std::vector<Tensor> BuiltInFusion::operator()(std::initializer_list<Operand> inputs,
                                              std::span<const Tensor> outputs,
                                              std::span<const Shape> sums) const {
  const Tensor& first = inputs.begin()->tensor();
  const bool is_wide =
      first.dtype() == DType::f64 || (!outputs.empty() && outputs[0].dtype() == DType::f64);
  return backend(first.device())
      .fusion.run({*fusion_, is_wide ? DType::f64 : DType::f32, first.device(), first.shape(),
                   inputs, outputs, sums, numbers_});
}

}  // namespace blksprs

#include "cuda/dense/grouped/activation_type.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/lasting.hpp"

namespace blksprs::cuda {
namespace {

/// In instructions. GELU with its slope takes 48.
constexpr int kMostActivationCost = 64;

ActivationType written_activation(const Fusion& activation) {
  SourceWriter writer(activation.code, {}, DType::f32);
  std::map<int, std::string> given;
  int cost = 0;
  for (int value = 0; value < activation.code.size(); ++value) {
    const Instruction& step = activation.code[value];
    if (step.form == Instruction::kInput) given[value] = "gate";
    // These are far longer than their approximations, whose cost the writer tells.
    const bool is_long = step.is(ElementOp::sin) || step.is(ElementOp::cos) ||
                         step.is(ElementOp::pow) || activation.code.may_fault(value);
    cost += is_long ? kMostActivationCost : writer.cost_of(value);
  }
  if (cost >= kMostActivationCost) return {};
  std::string body = writer.statements(Arithmetic::accurate, activation.results, given);
  body += formatted("    return {{{}, {}}};\n", writer.value_as(activation.results[0], "f32"),
                    writer.value_as(activation.results[1], "f32"));
  if (writer.words().size() > GateWords::kNearWords) return {};
  const std::string name = formatted("Activation_{:016x}", std::hash<std::string>()(body));
  return {{name, formatted("struct {} : GateWords {{\n"
                           "  __device__ float2 operator()(f32 gate) const {{\n{}  }}\n}};\n",
                           name, body)},
          writer.words(),
          true};
}

}  // namespace

const ActivationType& ActivationType::of(const Fusion& activation) {
  static const Lasting<const Fusion*, ActivationType> types;
  return types.get(&activation, [&] { return written_activation(activation); });
}

}  // namespace blksprs::cuda

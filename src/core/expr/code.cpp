#include "core/expr/code.hpp"

#include <algorithm>
#include <cmath>

namespace blksprs {

ValueKind kind_of(DType dtype) {
  if (dtype == DType::boolean) return ValueKind::boolean;
  return is_floating(dtype) ? ValueKind::floating : ValueKind::integer;
}

bool is_comparison(ElementOp op) { return op >= ElementOp::equal && op <= ElementOp::less_equal; }

double exact_range(ValueKind from, DType to) {
  if (from == ValueKind::floating && is_floating(to)) return 0;
  return std::ldexp(1, detail::traits_of(to).digits);
}

int Code::add(Instruction instruction) {
  const auto found = std::ranges::find(instructions_, instruction);
  if (found != instructions_.end()) return static_cast<int>(found - instructions_.begin());
  if (instructions_.empty()) instructions_.reserve(16);  // a call may lower its expression anew
  instructions_.push_back(std::move(instruction));
  return size() - 1;
}

int Code::function(ElementOp op, std::vector<int> operands) {
  const ValueKind kind = is_comparison(op) ? ValueKind::boolean : (*this)[operands.back()].kind;
  return add({Instruction::kFunction, kind, static_cast<int>(op), std::move(operands)});
}

bool Code::uses(Variable variable) const {
  return std::ranges::any_of(*this, [&](const Instruction& step) { return step.is(variable); });
}

bool Code::has(Instruction::Form form) const {
  return std::ranges::find(*this, form, &Instruction::form) != end();
}

bool Code::checks_divisor(int value) const {
  const Instruction& step = (*this)[value];
  return (step.is(ElementOp::floor_divide) || step.is(ElementOp::remainder)) &&
         !(*this)[step.operands[1]].is_constant();
}

bool Code::may_fault(int value) const {
  return (*this)[value].form == Instruction::kCheckedOffset || checks_divisor(value);
}

bool Code::may_fault() const {
  for (int value = 0; value < size(); ++value) {
    if (may_fault(value)) return true;
  }
  return false;
}

std::vector<bool> Code::needed_for(std::span<const int> results,
                                   std::span<const int> leaves) const {
  std::vector<bool> needed(size());
  for (const int result : results) needed[result] = true;
  for (int value = size() - 1; value >= 0; --value) {
    if (!needed[value] || std::ranges::count(leaves, value) > 0) continue;
    for (const int operand : (*this)[value].operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace blksprs

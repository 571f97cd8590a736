#include "core/expr/formula.hpp"

#include <algorithm>

#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

/// The place in PairExtents of an index that is a variable itself, or -1.
int axis_named_by(const Expr& index) {
  const ExprNode& node = node_of(index);
  return node.form == Instruction::kVariable ? node.which - static_cast<int>(Variable::batch) : -1;
}

class Lowering {
 public:
  Lowering(std::string_view op, const PairExtents& extents, PairTable* bias)
      : op_(op), extents_(extents), bias_(bias) {}
  Lowering(std::string_view op, std::span<const Expr> arguments) : op_(op), arguments_(arguments) {}

  int value_of(const Expr& x) {
    const ExprNode& node = node_of(x);
    const bool may_recur = detail::Access::pointer(x).use_count() > 1;
    if (may_recur) {
      const auto found = std::ranges::find(known_, &node, &Known::first);
      if (found != known_.end()) return found->second;
    }
    const int value = lowered(node);
    if (formula_.code.size() - loads_ > kMostExprNodes) fail_expr_size(op_);
    if (may_recur) known_.emplace_back(&node, value);
    return value;
  }

  Formula finished() { return std::move(formula_); }

 private:
  using Known = std::pair<const ExprNode*, int>;

  int lowered(const ExprNode& node) {
    Code& code = formula_.code;
    const auto is_it = [&](const Expr& argument) { return &node_of(argument) == &node; };
    if (const auto found = std::ranges::find_if(arguments_, is_it); found != arguments_.end())
      return code.add(
          {Instruction::kInput, node.kind, static_cast<int>(found - arguments_.begin())});
    const bool is_of_pair =
        node.form == Instruction::kVariable && node.which <= static_cast<int>(Variable::key);
    if (node.form == Instruction::kInput || (is_of_pair && !arguments_.empty()))
      fail(op_,
           "expected an Expr that is made from this call's arguments, got one of another call");
    if (node.form == Instruction::kNumber) {
      formula_.numbers.push_back(node.number);
      return code.add({node.form, node.kind, static_cast<int>(formula_.numbers.size()) - 1});
    }
    if (takes_as_bias(node)) return lowered(node_of(variable(Variable::bias)));
    std::vector<int> operands;
    operands.reserve(node.operands.size());
    for (const Expr& operand : node.operands) operands.push_back(value_of(operand));
    if (!node.table.defined())
      return code.add({node.form, node.kind, node.which, std::move(operands)});
    const int slot = slot_of(node.table);
    const int offset = code.add(
        {lies_inside(node) ? Instruction::kOffset : node.form, ValueKind::integer, slot, operands});
    const int size = code.size();
    const int load = code.add({Instruction::kLoad, node.kind, slot, {offset}});
    loads_ += code.size() - size;
    return load;
  }

  int slot_of(const Tensor& table) {
    std::vector<Tensor>& tables = formula_.tables;
    const auto is_it = [&](const Tensor& other) { return &impl_of(other) == &impl_of(table); };
    const auto slot = std::ranges::find_if(tables, is_it) - tables.begin();
    if (slot == std::ssize(tables)) tables.push_back(table);
    return static_cast<int>(slot);
  }

  bool lies_inside(const ExprNode& lookup) const {
    for (int n = 0; n < lookup.table.dim(); ++n) {
      const int axis = axis_named_by(lookup.operands[n]);
      if (axis < 0 || !arguments_.empty() || extents_.at(axis) > lookup.table.size(n)) return false;
    }
    return true;
  }

  bool takes_as_bias(const ExprNode& node) {
    if (bias_ == nullptr || bias_->table.defined() || !node.table.defined()) return false;
    if (node.kind != ValueKind::floating || node.table.dim() < 2) return false;
    Shape shape(extents_.size(), 1);
    int last = -1;
    for (int n = 0; n < node.table.dim(); ++n) {
      const int axis = axis_named_by(node.operands[n]);
      if (axis <= last || extents_.at(axis) != node.table.size(n)) return false;
      shape[last = axis] = node.table.size(n);
    }
    if (axis_named_by(node.operands.end()[-2]) != 2) return false;
    *bias_ = {node.table, shape};
    return true;
  }

  std::string_view op_;
  PairExtents extents_{};
  PairTable* bias_ = nullptr;
  std::span<const Expr> arguments_;
  Formula formula_;
  std::vector<Known> known_;
  /// A lookup counts once, though it takes two instructions.
  int loads_ = 0;
};

}  // namespace

PairExtents pair_extents(const Shape& scores) {
  const Shape padded = with_rank(scores, std::max<size_t>(scores.size(), 3));
  return {leading(padded, 3).numel(), padded.end()[-3], padded.end()[-2], padded.back()};
}

Formula formula_of(std::string_view op, const Expr& result, const PairExtents& extents,
                   PairTable* bias) {
  Lowering lowering(op, extents, bias);
  lowering.value_of(result);
  return lowering.finished();
}

Formula formula_of(std::string_view op, std::span<const Expr> results,
                   std::span<const Expr> arguments, std::vector<int>& values) {
  Lowering lowering(op, arguments);
  for (const Expr& result : results) values.push_back(lowering.value_of(result));
  return lowering.finished();
}

void check_tables(std::string_view op, const Formula& formula, Device device, bool has_pairs) {
  for (const Tensor& table : formula.tables) {
    check_device(op, "each table", table, device);
    if (has_pairs && table.numel() == 0)
      fail(op, "expected each table to have an element to look up, got shape {}", table.shape());
  }
}

void fail_lookup(int64_t index, int64_t axis, int64_t extent) {
  fail("lookup", "expected an index in [0, {}), got {} for axis {} of a table", extent, index,
       axis);
}

void fail_division() { fail("floor_divide or %", "cannot divide an integer by zero"); }

}  // namespace blksprs

// An expression as text, with no more brackets than C++ needs.
#include <array>
#include <cmath>
#include <map>

#include "core/expr/node.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {
namespace {

/// How tightly a piece of text holds together. Logic is always bracketed, as compilers ask.
enum Binding { kLogic, kComparison, kSum, kProduct, kPrefix, kWhole };

struct Text {
  std::string at_least(int binding) const { return own < binding ? formatted("({})", text) : text; }

  std::string text;
  int own = kWhole;
};

Binding binding_of(ElementOp op) {
  if (op == ElementOp::add || op == ElementOp::sub) return kSum;
  if (op == ElementOp::mul || op == ElementOp::div || op == ElementOp::remainder) return kProduct;
  return is_comparison(op) ? kComparison : kWhole;
}

class Printer {
 public:
  std::string print(const Expr& x) {
    count_uses(x);
    const Text result = text_of(x);
    return definitions_ + result.text;
  }

 private:
  /// A longer part that is used twice gets a name, so that the text grows no faster than the graph.
  static constexpr size_t kLongestRepeated = 40;

  void count_uses(const Expr& x) {
    if (++uses_[&node_of(x)] > 1) return;
    for (const Expr& operand : node_of(x).operands) count_uses(operand);
  }

  Text text_of(const Expr& x) {
    const ExprNode* node = &node_of(x);
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    Text text = spelled(*node);
    if (uses_[node] == 1) return text;
    if (text.text.size() > kLongestRepeated) {
      const std::string name = formatted("x{}", ++names_);
      definitions_ += formatted("{} = {}; ", name, text.text);
      text = {name};
    }
    return known_[node] = text;
  }

  Text spelled(const ExprNode& node) {
    constexpr std::array kVariables{"score", "bias", "batch",  "head",
                                    "query", "key",  "column", "columns"};
    switch (node.form) {
      case Instruction::kVariable: return {kVariables.at(node.which)};
      case Instruction::kNumber: return number(node);
      case Instruction::kCast: return cast(node.operands[0], static_cast<DType>(node.which));
      case Instruction::kFunction: return function(node);
      case Instruction::kInput: return {formatted("input{}", node.which)};
      case Instruction::kReduction:
        return {formatted("{}({}, -1, true)", name_of(static_cast<ReduceOp>(node.which)),
                          text_of(node.operands[0]).text)};
      default:
        return call("lookup", formatted("{}{}", node.table.dtype(), node.table.shape()), node);
    }
  }

  static Text number(const ExprNode& node) {
    const auto [real, integer] = node.number;
    if (node.kind == ValueKind::boolean) return {integer != 0 ? "true" : "false"};
    return {node.kind == ValueKind::integer ? std::to_string(integer) : formatted("{}", real),
            std::signbit(real) ? kPrefix : kWhole};
  }

  Text cast(const Expr& x, DType dtype) {
    Text operand = text_of(x);
    if (dtype == DType::i64 && node_of(x).kind == ValueKind::floating)
      return {formatted("to_integer({})", operand.text)};
    if (dtype == DType::f64 || dtype == DType::i64) return operand;  // as promotion does unasked
    return {formatted("{}.to({})", operand.at_least(kWhole), dtype)};
  }

  Text function(const ExprNode& node) {
    const auto op = static_cast<ElementOp>(node.which);
    const bool is_logic =
        node.kind == ValueKind::boolean && (op == ElementOp::minimum || op == ElementOp::maximum);
    const Binding binding = is_logic ? kLogic : binding_of(op);
    if (op == ElementOp::neg)
      return {formatted("-{}", text_of(node.operands[0]).at_least(kWhole)), kPrefix};
    if (binding == kWhole) return call(name_of(op), "", node);
    const std::string left = text_of(node.operands[0]).at_least(std::max(binding, kSum));
    const std::string right = text_of(node.operands[1]).at_least(std::max<int>(binding + 1, kSum));
    const std::string_view sign = !is_logic ? name_of(op) : op == ElementOp::minimum ? "&" : "|";
    return {formatted("{} {} {}", left, sign, right), binding};
  }

  Text call(std::string_view name, std::string arguments, const ExprNode& node) {
    for (const Expr& x : node.operands)
      arguments += (arguments.empty() ? "" : ", ") + text_of(x).text;
    return {formatted("{}({})", name, arguments)};
  }

  std::map<const ExprNode*, int> uses_;
  std::map<const ExprNode*, Text> known_;
  std::string definitions_;
  int names_ = 0;
};

}  // namespace

std::string Expr::text() const { return Printer().print(*this); }

}  // namespace blksprs

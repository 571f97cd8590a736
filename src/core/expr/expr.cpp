// Tracing: each operation checks its operands' kinds, and promotes them to one.
#include "blksprs/expr.hpp"

#include <algorithm>
#include <array>

#include "core/expr/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/handle_access.hpp"

namespace blksprs {
namespace {

/// What a function makes of its operands.
enum class Takes { anything, numbers, floats, integers, booleans };

struct Function {
  std::string_view name;
  ElementOp op;
  Takes takes;
};

constexpr auto kFunctions = std::to_array<Function>({
    {"negate", ElementOp::neg, Takes::numbers},
    {"abs", ElementOp::abs, Takes::numbers},
    {"+", ElementOp::add, Takes::numbers},
    {"-", ElementOp::sub, Takes::numbers},
    {"*", ElementOp::mul, Takes::numbers},
    {"maximum", ElementOp::maximum, Takes::numbers},
    {"minimum", ElementOp::minimum, Takes::numbers},
    {"|", ElementOp::maximum, Takes::booleans},
    {"&", ElementOp::minimum, Takes::booleans},
    {"==", ElementOp::equal, Takes::anything},
    {"!=", ElementOp::not_equal, Takes::anything},
    {"<", ElementOp::less, Takes::anything},
    {"<=", ElementOp::less_equal, Takes::anything},
    {"where", ElementOp::select, Takes::anything},
    {"floor_divide", ElementOp::floor_divide, Takes::integers},
    {"%", ElementOp::remainder, Takes::integers},
    {"/", ElementOp::div, Takes::floats},
    {"pow", ElementOp::pow, Takes::floats},
    {"exp", ElementOp::exp, Takes::floats},
    {"log", ElementOp::log, Takes::floats},
    {"sqrt", ElementOp::sqrt, Takes::floats},
    {"rsqrt", ElementOp::rsqrt, Takes::floats},
    {"sin", ElementOp::sin, Takes::floats},
    {"cos", ElementOp::cos, Takes::floats},
    {"tanh", ElementOp::tanh, Takes::floats},
    {"sigmoid", ElementOp::sigmoid, Takes::floats},
    {"relu", ElementOp::relu, Takes::floats},
    {"gelu", ElementOp::gelu, Takes::floats},
    {"gelu_tanh", ElementOp::gelu_tanh, Takes::floats},
    {"silu", ElementOp::silu, Takes::floats},
});

Expr expr_of(ExprNode node) {
  for (const Expr& operand : node.operands)
    node.depth = std::max(node.depth, node_of(operand).depth + 1);
  if (node.depth > kMostExprNodes) fail_expr_size("Expr");
  return detail::Access::expr(std::make_shared<const ExprNode>(std::move(node)));
}

ValueKind kind_of(const Expr& x) { return node_of(x).kind; }
bool is_number(const Expr& x) { return node_of(x).form == Instruction::kNumber; }

Expr cast(const Expr& x, DType dtype) {
  return expr_of({Instruction::kCast, blksprs::kind_of(dtype), static_cast<int>(dtype), {x}});
}

Expr promoted(const Expr& x, ValueKind kind) {
  if (kind_of(x) == kind) return x;
  if (is_number(x)) return expr_of({Instruction::kNumber, kind, 0, {}, node_of(x).number});
  return cast(x, kind == ValueKind::floating ? DType::f64 : DType::i64);
}

void check_kind(std::string_view op, std::string_view name, const Expr& x, ValueKind kind) {
  if (kind_of(x) == kind) return;
  const bool needs_rounding = kind == ValueKind::integer && kind_of(x) == ValueKind::floating;
  fail(op, "expected {} to be {}, got {}: {}{}", name, name_of(kind), name_of(kind_of(x)),
       to_string(x), needs_rounding ? "; see to_integer and floor_divide" : "");
}

Expr call(const Function& function, std::vector<Expr> operands) {
  const auto [name, op, takes] = function;
  const bool has_condition = op == ElementOp::select;
  if (has_condition) check_kind(name, "the condition", operands[0], ValueKind::boolean);
  const auto values = std::span(operands).subspan(has_condition ? 1 : 0);
  ValueKind kind = takes == Takes::floats ? ValueKind::floating : ValueKind::boolean;
  for (const Expr& x : values) {
    if (takes == Takes::integers) check_kind(name, "each operand", x, ValueKind::integer);
    if (takes == Takes::booleans) check_kind(name, "each operand", x, ValueKind::boolean);
    kind = std::max(kind, kind_of(x));
  }
  if (takes == Takes::numbers && kind == ValueKind::boolean)
    fail(name, "expected a floating or an integer operand, got booleans; use &, | and ~");
  if (takes == Takes::integers && is_number(values[1]) && node_of(values[1]).number.integer == 0)
    fail(name, "cannot divide an integer by zero");
  for (Expr& x : values) x = promoted(x, kind);
  return expr_of({Instruction::kFunction, is_comparison(op) ? ValueKind::boolean : kind,
                  static_cast<int>(op), std::move(operands)});
}

Expr clamped(const Expr& x, const Expr& low, const Expr& high) {
  const double least = node_of(low).number.real;
  const double most = node_of(high).number.real;
  if (is_number(low) && is_number(high) && !std::islessequal(least, most))
    fail("clamp", "expected low <= high, got {} and {}", least, most);
  if (std::max({kind_of(x), kind_of(low), kind_of(high)}) != ValueKind::floating)
    return minimum(maximum(x, low), high);
  // Unlike minimum and maximum, this gives x all of the gradient at a bound.
  const Expr raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

Expr looked_up(Instruction::Form form, const Tensor& table, std::span<const Expr> index) {
  if (!table.defined()) fail_undefined("lookup", "table");
  if (std::ssize(index) != table.dim()) {
    fail("lookup", "expected one index for each axis of the table {}, got {}", table.shape(),
         index.size());
  }
  for (const Expr& x : index) check_kind("lookup", "each index", x, ValueKind::integer);
  return expr_of(
      {form, blksprs::kind_of(table.dtype()), 0, {index.begin(), index.end()}, {}, table});
}

}  // namespace

Expr::Expr(const Operand& number, bool is_boolean) {
  const ValueKind whole = is_boolean ? ValueKind::boolean : ValueKind::integer;
  *this = expr_of({Instruction::kNumber,
                   number.integer() ? whole : ValueKind::floating,
                   0,
                   {},
                   {number.number(), number.integer().value_or(0)}});
}

Expr Expr::to(DType dtype) const {
  if (dtype == DType::boolean) return *this != false;
  const bool is_widest = dtype == DType::f64 || dtype == DType::i64;
  return is_widest && impl_->kind == blksprs::kind_of(dtype) ? *this : cast(*this, dtype);
}

Expr detail::traced(std::string_view function, std::initializer_list<Expr> operands) {
  const Expr* const x = operands.begin();
  if (function == "to_integer") return x->to(DType::i64);
  if (function == "isnan") return *x != *x;  // NOLINT(misc-redundant-expression)
  if (function == "clamp") return clamped(x[0], x[1], x[2]);
  if (function == "relu" && kind_of(*x) == ValueKind::integer) return maximum(*x, 0);
  if (function == "~") {
    check_kind(function, "the operand", *x, ValueKind::boolean);
    return *x == false;
  }
  return call(*std::ranges::find(kFunctions, function, &Function::name), operands);
}

Expr detail::traced_lookup(const Tensor& table, std::initializer_list<Expr> index) {
  return checked_lookup(table, index);
}

Expr checked_lookup(const Tensor& table, std::span<const Expr> index) {
  return looked_up(Instruction::kCheckedOffset, table, index);
}

Expr trusted_lookup(const Tensor& table, std::initializer_list<Expr> index) {
  return looked_up(Instruction::kOffset, table, index);
}

const ExprNode& node_of(const Expr& x) {
  const auto& pointer = detail::Access::pointer(x);
  if (!pointer) fail("Expr", "expected an expression, got one that was moved from");
  return *pointer;
}

Expr variable(Variable which) {
  const ValueKind kind = which <= Variable::bias ? ValueKind::floating : ValueKind::integer;
  return expr_of({Instruction::kVariable, kind, static_cast<int>(which)});
}

AttentionPair traced_pair(int64_t queries, int64_t keys) {
  const Expr query = variable(Variable::query);
  return {variable(Variable::score), variable(Variable::batch), variable(Variable::head), query,
          variable(Variable::key),   query + (keys - queries)};
}

std::string_view name_of(ElementOp op) {
  return std::ranges::find(kFunctions, op, &Function::op)->name;
}

std::string_view name_of(ValueKind kind) {
  constexpr std::array<std::string_view, 3> kNames{"a boolean", "an integer", "a floating number"};
  return kNames.at(static_cast<size_t>(kind));
}

void fail_expr_size(std::string_view op) {
  fail(op,
       "expected an expression of at most {} operations, numbers and lookups; put long lists of "
       "numbers into a table",
       kMostExprNodes);
}

}  // namespace blksprs

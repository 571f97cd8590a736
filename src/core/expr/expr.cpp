// Tracing: each operation checks its operands' kinds, and promotes them to one.
#include "blksprs/expr.hpp"

#include <algorithm>
#include <array>

#include "core/expr/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/type_rules.hpp"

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
    {"detach", ElementOp::copy, Takes::floats},
    {"erf", ElementOp::erf, Takes::floats},
    {"log1p", ElementOp::log1p, Takes::floats},
    {"expm1", ElementOp::expm1, Takes::floats},
    {"softplus", ElementOp::softplus, Takes::floats},
    {"floor", ElementOp::floor, Takes::floats},
    {"ceil", ElementOp::ceil, Takes::floats},
    {"round", ElementOp::round, Takes::floats},
});

constexpr std::array<std::string_view, 3> kReductionNames{"sum", "amax", "amin"};

Expr expr_of(ExprNode&& node) {
  for (const Expr& operand : node.operands) {
    const ExprNode& other = node_of(operand);
    node.depth = std::max(node.depth, other.depth + 1);
    node.tensor.inputs |= other.tensor.inputs;
    node.tensor.has_columns |= other.tensor.has_columns && node.form != Instruction::kReduction;
    node.tensor.rank = std::max(node.tensor.rank, other.tensor.rank);
    node.tensor.has_f64 |= other.tensor.has_f64;
  }
  node.tensor.has_f64 |= node.tensor.dtype == DType::f64;
  if (node.depth > kMostExprNodes) fail_expr_size("Expr");
  return detail::Access::expr(std::make_shared<const ExprNode>(std::move(node)));
}

ValueKind kind_of(const Expr& x) { return node_of(x).kind; }
bool is_number(const Expr& x) { return node_of(x).form == Instruction::kNumber; }

std::optional<DType> dtype_of(const Expr& x) { return node_of(x).tensor.dtype; }

Expr typed(ExprNode&& node, std::optional<DType> dtype) {
  node.tensor.dtype = dtype;
  return expr_of(std::move(node));
}

Expr cast(const Expr& x, DType dtype, std::optional<DType> as_tensor) {
  return typed({Instruction::kCast, blksprs::kind_of(dtype), static_cast<int>(dtype), {x}},
               as_tensor);
}

/// That of a tensor, but wide enough for a value of this kind.
DType holding(ValueKind kind, DType dtype) {
  if (blksprs::kind_of(dtype) >= kind) return dtype;
  return kind == ValueKind::floating ? DType::f32 : DType::i64;
}

std::optional<DType> common_dtype(std::span<const Expr> values) {
  std::optional<DType> common;
  for (const Expr& x : values) {
    if (const auto own = dtype_of(x)) common = promote(common.value_or(*own), *own);
  }
  return common;
}

Expr promoted(const Expr& x, ValueKind kind) {
  if (kind_of(x) == kind) return x;
  if (is_number(x)) return expr_of({Instruction::kNumber, kind, 0, {}, node_of(x).number});
  return cast(x, kind == ValueKind::floating ? DType::f64 : DType::i64, dtype_of(x));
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
  std::optional<DType> dtype = common_dtype(values);
  if (!dtype && has_condition && kind != ValueKind::boolean) dtype = DType::f32;  // as for tensors
  // An element in a half type that was set to 0.1 equals only the rounded 0.1.
  const bool rounds_numbers =
      is_comparison(op) && dtype && is_half(*dtype) &&
      (node_of(values[0]).tensor.inputs | node_of(values[1]).tensor.inputs) != 0;
  for (Expr& x : values) {
    if (rounds_numbers && is_number(x)) x = cast(x, *dtype, {});
    if (kind_of(x) != kind) x = promoted(x, kind);
  }
  if (is_comparison(op)) kind = ValueKind::boolean;
  if (dtype) dtype = is_comparison(op) ? DType::boolean : holding(kind, *dtype);
  return typed({Instruction::kFunction, kind, static_cast<int>(op), std::move(operands)}, dtype);
}

Expr reduced(ReduceOp op, const Expr& x) {
  const ValueKind kind = std::max(kind_of(x), ValueKind::integer);
  const DType own = holding(kind_of(x), dtype_of(x).value_or(DType::boolean));
  const DType dtype = op == ReduceOp::sum && !is_floating(own) ? DType::i64 : own;
  const Expr y =
      node_of(x).tensor.has_columns
          ? typed({Instruction::kReduction, kind, static_cast<int>(op), {promoted(x, kind)}}, dtype)
          : x;
  return dtype == DType::boolean || dtype_of(y) != dtype ? y.to(dtype) : y;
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
  return typed({form, blksprs::kind_of(table.dtype()), 0, {index.begin(), index.end()}, {}, table},
               table.dtype());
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
  const bool is_idle = is_widest && node_of(*this).kind == blksprs::kind_of(dtype);
  return is_idle && impl_->tensor.inputs == 0 ? *this : cast(*this, dtype, dtype);
}

Expr detail::traced_reduction(std::string_view function, const Expr& x, int dim, bool keepdim) {
  const AsTensor& own = node_of(x).tensor;
  if (own.inputs == 0)
    fail(function, "expected an Expr that comes from an input of fuse, got {}", to_string(x));
  if ((dim != -1 && dim != std::max(own.rank - 1, 0)) || !keepdim)
    fail(function, "expected (x, -1, true) for an Expr, got (x, {}, {})", dim, keepdim);
  if (function != "mean")
    return reduced(static_cast<ReduceOp>(std::ranges::find(kReductionNames, function) -
                                         kReductionNames.begin()),
                   x);
  const Expr total = reduced(ReduceOp::sum, x);
  return own.has_columns ? total / variable(Variable::columns) : total / 1;
}

Expr detail::traced(std::string_view function, std::initializer_list<Expr> operands) {
  const Expr* const x = operands.begin();
  if (function == "to_integer") return x->to(DType::i64);
  if (function == "isnan") return *x != *x;  // NOLINT(misc-redundant-expression)
  if (function == "detach" && kind_of(*x) != ValueKind::floating) return *x;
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
  return expr_of({.form = Instruction::kVariable,
                  .kind = kind,
                  .which = static_cast<int>(which),
                  .tensor = {.has_columns = which == Variable::column}});
}

Expr input(int slot, DType dtype, const Shape& shape) {
  return expr_of({.form = Instruction::kInput,
                  .kind = kind_of(dtype),
                  .which = slot,
                  .tensor = {uint64_t{1} << slot, dtype, !shape.empty() && shape.back() != 1,
                             static_cast<int>(shape.size())}});
}

Expr with_operands(const Expr& x, std::vector<Expr> operands) {
  const ExprNode& node = node_of(x);
  return typed({node.form, node.kind, node.which, std::move(operands), node.number, node.table},
               node.tensor.dtype);
}

Expr typed_as(const Expr& x, DType dtype) {
  return cast(x, kind_of(x) == ValueKind::floating ? DType::f64 : DType::i64, dtype);
}

AttentionPair traced_pair(int64_t queries, int64_t keys) {
  const Expr query = variable(Variable::query);
  return {variable(Variable::score), variable(Variable::batch), variable(Variable::head), query,
          variable(Variable::key),   query + (keys - queries)};
}

std::string_view name_of(ElementOp op) {
  return std::ranges::find(kFunctions, op, &Function::op)->name;
}

std::string_view name_of(ReduceOp op) { return kReductionNames.at(static_cast<size_t>(op)); }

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

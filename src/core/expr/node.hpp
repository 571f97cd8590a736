// What an Expr points to.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "blksprs/expr.hpp"
#include "core/expr/code.hpp"

namespace blksprs {

using detail::ExprNode;

/// Expressions are walked recursively, and a kernel has a copy for each pair that a thread holds.
constexpr int kMostExprNodes = 1024;

constexpr int kMostFusedInputs = 64;

/// An integer or a boolean has both parts, and a floating number only the first.
struct Number {
  double real = 0;
  int64_t integer = 0;
};

/// What a value inside `fuse` would be as a tensor.
struct AsTensor {
  /// A bit for each input that it depends on.
  uint64_t inputs = 0;
  /// None for a number, which takes the type of what it meets.
  std::optional<DType> dtype{};
  /// Whether its last extent is other than 1.
  bool has_columns = false;
  int rank = 0;
  /// Whether it, or anything that it is computed from, is f64.
  bool has_f64 = false;
};

/// A lookup is one node, of the form of its offset and the kind of its table.
struct detail::ExprNode {
  Instruction::Form form;
  ValueKind kind;
  int which = 0;
  std::vector<Expr> operands{};
  Number number{};
  Tensor table{};
  int depth = 1;
  AsTensor tensor{};
};

const ExprNode& node_of(const Expr& x);
Expr variable(Variable which);
/// Stands for the elements of the tensor in that slot of a fused function.
Expr input(int slot, DType dtype, const Shape& shape);
/// x's own operation and type, on other operands of the same kinds.
Expr with_operands(const Expr& x, std::vector<Expr> operands);
/// x's value, unrounded, but which promotes as if it were of that type.
Expr typed_as(const Expr& x, DType dtype);
/// The pair's variables, with a score that is still the scaled product.
AttentionPair traced_pair(int64_t queries, int64_t keys);
/// A `lookup` whose number of axes is known only at run time.
Expr checked_lookup(const Tensor& table, std::span<const Expr> index);
/// A `lookup` whose index the caller knows to lie inside the table.
Expr trusted_lookup(const Tensor& table, std::initializer_list<Expr> index);

/// As a user writes it, such as "+" or "exp".
std::string_view name_of(ElementOp op);
std::string_view name_of(ReduceOp op);
/// Such as "an integer".
std::string_view name_of(ValueKind kind);
[[noreturn]] void fail_expr_size(std::string_view op);

}  // namespace blksprs

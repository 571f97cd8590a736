// What an Expr points to.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "blksprs/expr.hpp"
#include "core/expr/code.hpp"

namespace blksprs {

using detail::ExprNode;

/// Expressions are walked recursively, and a kernel has a copy for each pair that a thread holds.
constexpr int kMostExprNodes = 1024;

/// An integer or a boolean has both parts, and a floating number only the first.
struct Number {
  double real = 0;
  int64_t integer = 0;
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
};

const ExprNode& node_of(const Expr& x);
Expr variable(Variable which);
/// The pair's variables, with a score that is still the scaled product.
AttentionPair traced_pair(int64_t queries, int64_t keys);
/// A `lookup` whose number of axes is known only at run time.
Expr checked_lookup(const Tensor& table, std::span<const Expr> index);
/// A `lookup` whose index the caller knows to lie inside the table.
Expr trusted_lookup(const Tensor& table, std::initializer_list<Expr> index);

/// As a user writes it, such as "+" or "exp".
std::string_view name_of(ElementOp op);
/// Such as "an integer".
std::string_view name_of(ValueKind kind);
[[noreturn]] void fail_expr_size(std::string_view op);

}  // namespace blksprs

// A traced expression in the form that kernels take.
#pragma once

#include <array>
#include <string_view>

#include "core/expr/node.hpp"

namespace blksprs {

/// Of the variables batch, head, query and key.
using PairExtents = std::array<int64_t, 4>;

/// From [batch..., heads, queries, keys] or [queries, keys].
PairExtents pair_extents(const Shape& scores);

/// The result is the code's last value.
struct Formula {
  int result() const { return code.size() - 1; }

  Code code;
  std::vector<Number> numbers;
  std::vector<Tensor> tables;
};

/// A table with an entry for each pair, and its shape as [batch or 1, heads or 1, queries, keys].
struct PairTable {
  Tensor table;
  Shape shape;
};

/// A lookup by the variables themselves needs no check if its table is large enough. If `bias` is
/// given, the first floating PairTable goes there, and its lookup becomes the variable `bias`.
Formula formula_of(std::string_view op, const Expr& result, const PairExtents& extents,
                   PairTable* bias = nullptr);

/// The same for the results of a function that `fuse` has called on `arguments`, where the n-th
/// stands for input n. Adds the value of each result to `values`.
Formula formula_of(std::string_view op, std::span<const Expr> results,
                   std::span<const Expr> arguments, std::vector<int>& values);

/// Throws unless each table is on `device` and, if there are pairs to look it up for, not empty.
void check_tables(std::string_view op, const Formula& formula, Device device, bool has_pairs);

/// What an expression throws for an index outside a table, and for a divisor of zero.
[[noreturn]] void fail_lookup(int64_t index, int64_t axis, int64_t extent);
[[noreturn]] void fail_division();

}  // namespace blksprs

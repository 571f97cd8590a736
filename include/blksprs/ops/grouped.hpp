#pragma once

#include <cstdint>
#include <functional>

#include "blksprs/expr.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup grouped Dense ops: products in groups
/// Each group of rows has a matrix of its own, as each expert of a mixture has. None of these ops
/// waits for the GPU. The sums over a token's choices give the same bits on every run only under
/// `set_deterministic`.
/// @{

/// Multiplies each group of rows by its matrix. x, [rows, in], lies group after group, the integer
/// `counts`, [groups], say how many rows each has, and `weights` is [groups, in, out]. Counts that
/// are negative or do not add up to the rows are a bad index, as in `embedding`.
template <class = detail::Yields>
Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& counts);

/// The groups that each token has chosen, sorted by group. Each choice of each token becomes one
/// *routed row*. It is immutable and cheap to copy.
class Routing {
 public:
  /// `choices` holds integers below `groups`, [tokens, choices of each]. Any other is a bad index.
  explicit Routing(const Tensor& choices, int64_t groups);

  /// How many routed rows each group has, [groups], in i64.
  Tensor counts() const { return counts_.clone(); }
  /// Puts a value for each choice, [tokens, choices of each], in the order of the routed rows.
  Tensor sorted(const Tensor& values) const;

  /// Multiplies each token of x, [tokens, in], by the matrix of each of its groups, and gives the
  /// routed rows, [tokens × choices, out]. The kernel gathers the tokens itself.
  Tensor dispatch(const Tensor& x, const Tensor& weights) const;
  /// Multiplies routed rows by their groups' matrices, and adds up those of each token, which gives
  /// [tokens, out].
  Tensor combine(const Tensor& rows, const Tensor& weights) const;

  /// The function of a gate, as `fuse` takes it.
  using Activation = std::function<Expr(const Expr&)>;
  /// Gives each group a gated MLP. With g and u the two halves of `dispatch(x, gate_and_up)`, it is
  /// `combine(activation(g) × u × gate, down)`, where `gates` is [tokens, choices of each]. The
  /// default activation is `silu`. The products compute it themselves where they can.
  Tensor gated_mlp(const Tensor& x, const Tensor& gate_and_up, const Tensor& down,
                   const Tensor& gates, const Activation& activation = {}) const;

 private:
  Shape shape_;
  Tensor counts_;
  /// For each routed row, its place among all choices, and its token.
  Tensor places_;
  Tensor tokens_;
};

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

#pragma once

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/fusion.hpp"
#include "core/kernels/dense/matmul.hpp"

namespace blksprs {

/// Rows that lie group after group: row r is the matrix's row `index[r]` or, without an index, r.
struct GroupedRows {
  int64_t count() const { return index.defined() ? index.numel() : matrix.size(0); }

  Tensor matrix;
  /// Contiguous i32, inside the matrix.
  Tensor index{};
};

/// Takes a row of gates g, followed by as many values u, to activation(g) × u × the row's factor.
struct Gate {
  /// For gates of that type. Nothing if the activation is more than a function of one f32.
  static std::optional<Gate> of(const std::function<Expr(const Expr&)>& activation, DType dtype);

  /// Of one f32. Its results are the activation and its slope.
  const Fusion* activation;
  std::vector<Number> numbers;
  /// Contiguous f32, or undefined for 1.
  Tensor factors{};
};

struct GateGradients {
  Tensor before;
  /// Undefined unless the Gate has factors.
  Tensor factors;
};

/// GroupedKernels' products with a Gate on their way out.
class GatedKernels {
 public:
  virtual ~GatedKernels() = default;

  /// `before` is left undefined unless it is `for_backward`.
  virtual Activations gate_of_product(const GroupedRows& x, const Tensor& weights,
                                      const Tensor& counts, const Gate& gate,
                                      bool for_backward) const = 0;
  /// The product is the gradient of what the gate made of `before`.
  virtual GateGradients product_through_gate(const GroupedRows& dy, const Tensor& weights,
                                             const Tensor& counts, const Gate& gate,
                                             const Tensor& before) const = 0;
};

/// Operands have one floating type, and no extent is 0. `counts` is contiguous i64, and is checked.
class GroupedKernels {
 public:
  virtual ~GroupedKernels() = default;

  /// Each row times its group's matrix in `weights`, [groups, in, out]. If `places` is defined, it
  /// is a permutation in i32, and row r of the product goes to the result's row `places[r]`.
  virtual Tensor multiply(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                          const Tensor& places) const = 0;
  /// aᵀ b over each group's rows, [groups, a's columns, b's columns]. At most one has an index.
  virtual Tensor multiply_transposed(const GroupedRows& a, const GroupedRows& b,
                                     const Tensor& counts) const = 0;

  // A back end may save a pass over memory in these ways.

  /// `multiply`, where row r is added to row `tokens[r]` of zeros. Each of those gets `choices`
  /// rows. Gives an undefined tensor if it has no such kernel.
  virtual Tensor multiply_and_sum(const GroupedRows& /*x*/, const Tensor& /*weights*/,
                                  const Tensor& /*counts*/, const Tensor& /*tokens*/,
                                  int64_t /*choices*/) const {
    return {};
  }
  /// Null unless there are kernels for this gate, with `hidden` results in a row.
  virtual const GatedKernels* gated(const Gate& /*gate*/, Options /*options*/,
                                    int64_t /*hidden*/) const {
    return nullptr;
  }
};

}  // namespace blksprs

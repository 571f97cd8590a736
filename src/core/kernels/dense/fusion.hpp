// Any elementwise maths on rows, with reductions along them, as one kernel.
#pragma once

#include <functional>
#include <initializer_list>

#include "core/expr/formula.hpp"

namespace blksprs {

/// All that such a kernel computes. It holds no number, no type and no extent.
struct Fusion {
  /// The one Fusion with just the instructions that these results need. It lives for good, so its
  /// address can stand for it.
  static const Fusion& of(const Code& code, std::span<const int> results);

  /// The reductions, in the fewest passes over a row.
  std::vector<std::vector<int>> stages;
  Code code;
  std::vector<int> results;
  /// Whether an element depends on its row, and not only on the inputs' elements at its place.
  bool needs_rows = false;
};

struct FusedCall {
  int64_t width() const { return shape.empty() ? 1 : shape.back(); }
  /// False for a shape that has one element in place of a row's columns.
  bool has_columns(const Shape& own) const {
    return !own.empty() && own.back() == width() && width() != 1;
  }

  const Fusion& fusion;
  /// f32 or f64, for the floating values.
  DType real;
  Device device;
  /// Of its rows and columns. There is at least one row.
  const Shape& shape;
  /// Numbers, or tensors of any type that broadcast to the shape.
  std::span<const Operand> inputs;
  /// For the first results, in any type. Each has the shape or, if its value is one for a whole
  /// row, may have a last extent of 1. It may be an input too.
  std::span<const Tensor> outputs;
  /// For the other results, which are floating: the shapes to which they will be summed. Only
  /// values for whole rows may lack the columns.
  std::span<const Shape> sums{};
  std::span<const Number> numbers{};
  /// Contiguous.
  std::span<const Tensor> tables{};
};

class FusionKernels {
 public:
  virtual ~FusionKernels() = default;

  /// Writes the outputs. For each of the sums, returns a tensor of the real type that
  /// `sum_to_size` takes to it.
  virtual std::vector<Tensor> run(const FusedCall& call) const = 0;
};

/// A function that the library itself fuses. It is traced once.
class BuiltInFusion {
 public:
  using Exprs = std::vector<Expr>;

  BuiltInFusion(std::initializer_list<ValueKind> inputs,
                const std::function<Exprs(const Exprs&)>& f);

  /// Over the shape of the first input, and in f64 if that is its type or the first output's.
  std::vector<Tensor> operator()(std::initializer_list<Operand> inputs,
                                 std::span<const Tensor> outputs,
                                 std::span<const Shape> sums = {}) const;
  void operator()(std::initializer_list<Operand> inputs,
                  std::initializer_list<Tensor> outputs) const {
    (*this)(inputs, std::span(outputs.begin(), outputs.size()));
  }

 private:
  const Fusion* fusion_;
  std::vector<Number> numbers_;
};

}  // namespace blksprs

// An expression as a list of instructions. It holds no number and no tensor, so it is all that a
// kernel is specialised on.
#pragma once

#include <climits>
#include <span>
#include <vector>

#include "blksprs/dtype.hpp"
#include "core/kernels/dense/elementwise.cuh"
#include "core/kernels/dense/reduction.cuh"

namespace blksprs {

/// In the order of promotion.
enum class ValueKind { boolean, integer, floating };

ValueKind kind_of(DType dtype);

/// `bias` is the pair's entry in attention's bias. The last two are for fused functions: an
/// element's index in its row, and the row's length.
enum class Variable { score, bias, batch, head, query, key, column, columns };

struct Instruction {
  /// What `which` means, and the operands.
  enum Form {
    kVariable,       ///< a Variable
    kNumber,         ///< the slot of one of the caller's numbers
    kLiteral,        ///< a small whole number itself, or kNan
    kFunction,       ///< an ElementOp; the operands, but for select's first, have one kind
    kCast,           ///< a DType; one operand
    kOffset,         ///< a table's slot; an index for each axis, known to lie inside
    kCheckedOffset,  ///< the same, for indices that may not; then it is -1
    kLoad,           ///< a table's slot; an offset
    kInput,          ///< the slot of one of a fused function's inputs
    kReduction,      ///< a ReduceOp, over the columns of a row; one operand
  };
  static constexpr int kNan = INT_MIN;

  ElementOp op() const { return static_cast<ElementOp>(which); }
  DType dtype() const { return static_cast<DType>(which); }
  ReduceOp reduction() const { return static_cast<ReduceOp>(which); }
  bool is(ElementOp function) const { return form == kFunction && op() == function; }
  bool is(Variable variable) const {
    return form == kVariable && which == static_cast<int>(variable);
  }
  bool is_constant() const { return form == kNumber || form == kLiteral; }
  auto operator<=>(const Instruction&) const = default;

  Form form;
  ValueKind kind;
  int which = 0;
  /// Earlier instructions.
  std::vector<int> operands{};
};

/// A value is the position of its instruction.
class Code {
 public:
  /// An instruction that is there already is not added again.
  int add(Instruction instruction);
  int literal(ValueKind kind, int value) { return add({Instruction::kLiteral, kind, value}); }
  int function(ElementOp op, std::vector<int> operands);
  int reduction(ReduceOp op, int operand) {
    return add({Instruction::kReduction, (*this)[operand].kind, static_cast<int>(op), {operand}});
  }

  const Instruction& operator[](int value) const { return instructions_[value]; }
  int size() const { return static_cast<int>(instructions_.size()); }
  auto begin() const { return instructions_.begin(); }
  auto end() const { return instructions_.end(); }

  bool uses(Variable variable) const;
  bool has(Instruction::Form form) const;
  /// Whether it divides integers by what may be zero.
  bool checks_divisor(int value) const;
  /// Whether it may have a bad index, or divide by zero.
  bool may_fault(int value) const;
  bool may_fault() const;
  /// For each value, whether a result is computed from it. The search ends at `leaves`.
  std::vector<bool> needed_for(std::span<const int> results,
                               std::span<const int> leaves = {}) const;

  auto operator<=>(const Code&) const = default;

 private:
  std::vector<Instruction> instructions_;
};

bool is_comparison(ElementOp op);
/// Below this size, a cast keeps a value as it is, or only drops its fraction.
double exact_range(ValueKind from, DType to);

}  // namespace blksprs

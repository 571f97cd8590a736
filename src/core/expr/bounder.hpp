// The bounds of a formula over a region of pairs, on the host.
#pragma once

#include "core/expr/bounds.cuh"
#include "core/expr/formula.hpp"

namespace blksprs {

/// Of the variables batch, head, query and key.
using Region = std::array<IntegerBounds, 4>;

struct Verdict {
  bool is_settled() const { return all || !some; }

  /// If `some` is false the formula is false throughout, and if `all` is true it is true.
  bool some;
  bool all;
  bool may_fault;
};

class Bounder {
 public:
  /// For a boolean formula, which must outlive this. There is a TableSummary on the CPU for each
  /// of its tables, or none at all if they may hold anything.
  Bounder(const Formula& formula, std::vector<const void*> summaries);

  Verdict operator()(const Region& region);

 private:
  template <class T>
  Bounds<T>& at(int value);
  template <class T>
  Bounds<T> bound(const Instruction& step, const Region& region);
  template <class T>
  Bounds<T> bound_call(const Instruction& step);

  const Formula& formula_;
  std::vector<const void*> summaries_;
  std::vector<std::pair<Bounds<double>, IntegerBounds>> values_;
  bool may_fault_ = false;
};

}  // namespace blksprs

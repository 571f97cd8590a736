// Code on the host, for a run of elements at a time. The CPU back end defines it, with the
// functions of its elementwise kernel.
#pragma once

#include "core/expr/formula.hpp"

namespace blksprs {

/// Holds a run of each value, and computes those that follow from others. Real is float or double.
template <class Real>
class Evaluator {
 public:
  static constexpr int64_t kRun = 256;

  /// The tables are contiguous and on the CPU. All three must outlive this.
  Evaluator(const Code& code, std::span<const Number> numbers, std::span<const Tensor> tables);

  /// For all but variables, inputs and reductions. Throws for a bad index.
  void compute(int value, int64_t count);

  /// A boolean is among the integers, and after `mirror` among the reals too.
  Real* reals(int value) const { return &reals_[value * kRun]; }
  int64_t* integers(int value) const { return &integers_[value * kRun]; }
  void mirror(int value, int64_t count);

  /// Calls `f` with the array of the value's own kind.
  template <class F>
  void with_values(int value, F f) const {
    if (code_[value].kind == ValueKind::floating) return f(reals(value));
    f(integers(value));
  }

 protected:
  const Code& code() const { return code_; }

 private:
  void apply_function(int value, int64_t count);
  void locate(int value, int64_t count);

  const Code& code_;
  std::span<const Number> numbers_;
  std::span<const Tensor> tables_;
  Tensor memory_;
  Real* reals_;
  int64_t* integers_;
};

/// Pairs of one query.
struct PairRow {
  int64_t batch;
  int64_t head;
  int64_t query;
  std::span<const int64_t> keys;
  /// One for each key, if the code uses them.
  const double* scores = nullptr;
  const double* biases = nullptr;
};

/// For a score or a mask. Floating values are doubles, whatever attention's type.
class Interpreter : public Evaluator<double> {
 public:
  static constexpr int64_t kMostKeys = kRun;

  explicit Interpreter(const Formula& formula);

  /// Computes every value, or throws for a bad index.
  void run(const PairRow& row);

 private:
  void read_variable(int value, const PairRow& row, int64_t count);

  /// Whether a value differs from key to key. The others are computed once, and repeated.
  std::vector<bool> varies_;
};

}  // namespace blksprs

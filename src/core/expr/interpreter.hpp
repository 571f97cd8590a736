// Code on the host, for one query and a batch of keys. The CPU back end defines it, with the
// functions of its elementwise kernel. Floating values are doubles, whatever attention's type.
#pragma once

#include "core/expr/formula.hpp"

namespace blksprs {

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

class Interpreter {
 public:
  static constexpr int64_t kMostKeys = 256;

  /// The tables are contiguous and on the CPU. The formula must outlive this.
  explicit Interpreter(const Formula& formula);

  /// Computes every value, or throws for a bad index.
  void run(const PairRow& row);

  /// One for each key. A boolean has both.
  const double* reals(int value) const { return &reals_[value * kMostKeys]; }
  const int64_t* integers(int value) const { return &integers_[value * kMostKeys]; }

 private:
  template <class T>
  T* at(int value);
  template <class F>
  void with_values(int value, F f);
  void compute(int value, const PairRow& row, int64_t count);
  void read_variable(int value, const PairRow& row, int64_t count);
  void apply_function(int value, int64_t count);
  void locate(int value, int64_t count);

  const Formula& formula_;
  /// Whether a value differs from key to key. The others are computed once, and repeated.
  std::vector<bool> varies_;
  Tensor memory_;
  double* reals_;
  int64_t* integers_;
};

}  // namespace blksprs

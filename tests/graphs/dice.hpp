// The generator's randomness. A seed must give one graph under every compiler, so this uses none of
// the standard distributions, and no caller draws in two arguments of one call (braces keep order).
#pragma once

#include <initializer_list>
#include <random>

#include "blksprs/blksprs.hpp"

namespace blksprs::testing::graphs {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  int64_t below(int64_t count) { return static_cast<int64_t>(bits() % count); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  template <class T>
  const T& one_of(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }
  /// An axis, counted from either end.
  int dim(int rank) { return static_cast<int>(between(-rank, rank - 1)); }

  // Tensors on the CPU.
  Tensor normal(const Shape& shape) {
    manual_seed(bits());
    return Tensor::randn(shape, DType::f64);
  }
  Tensor uniform(const Shape& shape, double low, double high) {
    manual_seed(bits());
    return Tensor::rand(shape, DType::f64) * (high - low) + low;
  }
  Tensor flags(const Shape& shape, int chance) { return uniform(shape, 0, 100) < chance; }
  /// In [0, count), as i32 or i64.
  Tensor indices(const Shape& shape, int64_t count) {
    const DType dtype = one_of({DType::i32, DType::i64});
    return uniform(shape, 0, static_cast<double>(count)).to(dtype);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace blksprs::testing::graphs

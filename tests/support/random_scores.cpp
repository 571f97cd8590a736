#include "support/random_scores.hpp"

#include <random>

#include "core/expr/formula.hpp"

namespace blksprs::testing {
namespace {

// What tensors lack, for small integers and a positive divisor.
Tensor floor_divide(const Tensor& a, int64_t b) {
  constexpr int64_t kShift = 1 << 30;
  return (a.to(DType::f64) / b + kShift).to(DType::i64) - kShift;
}
Tensor operator%(const Tensor& a, int64_t b) { return a - floor_divide(a, b) * b; }
Tensor lookup(const Tensor& table, const Tensor& index) {
  return index_select(table, 0, index.flatten()).reshape(index.shape());
}

/// V is Expr or Tensor. No draw is an argument beside another, so both get the same ones.
template <class V>
class Drawer {
 public:
  struct Variables {
    V score, batch, head, query, key, position;
  };

  Drawer(uint64_t seed, Variables pair, Tensor table)
      : engine_(seed), p_(std::move(pair)), table_(std::move(table)) {}

  /// A part that is the same along a row would have no gradient, so one lookup always differs.
  V score() {
    const V own = floating(3);
    return (below(2) == 0 ? p_.score : sin(p_.score)) + own +
           lookup(table_, (p_.query + 2 * p_.key) % kRandomTableSize);
  }

 private:
  int below(int count) { return static_cast<int>(engine_() % count); }

  V integer(int depth) {
    if (depth == 0) {
      return std::array{p_.batch, p_.head, p_.query,          p_.key,
                        p_.query, p_.key,  p_.query - p_.key, p_.position - p_.key}
          .at(below(8));
    }
    const V a = integer(depth - 1);
    const int64_t number = 2 + below(5);
    switch (below(7)) {
      case 0: return a + integer(depth - 1);
      case 1: return number - a;
      case 2: return floor_divide(a, number);
      case 3: return a * number % 13;
      case 4: return abs(a);
      case 5: return minimum(a, integer(depth - 1));
      default: return sqrt(real(abs(a)) + 0.5).to(DType::i64);
    }
  }

  V condition(int depth) {
    const V a = integer(below(2));
    const V b = integer(below(2));
    switch (below(4)) {
      case 0: return a < b + 3;
      case 1: return a % 3 != b % 2;
      case 2: return (a >= 5) | ~(b > 9);
      default: return (floating(depth) > 0.3) & (a <= b + 20);
    }
  }

  V floating(int depth) {
    if (depth == 0) {
      const int choice = below(5);
      if (choice < 2) return tanh(p_.score / 3);
      const V index = integer(below(3));
      return choice < 4 ? lookup(table_, index % kRandomTableSize) : cos(real(index) / 7);
    }
    const V a = floating(depth - 1);
    switch (below(16)) {
      case 0: return a + floating(depth - 1);
      case 1: return a - floating(depth - 1);
      case 2: return a * sigmoid(floating(depth - 1));
      case 3: return a / (2 + sin(floating(depth - 1)));
      case 4: return maximum(a, floating(depth - 1));
      case 5: return minimum(0.25, a);
      case 6: {
        const V test = condition(depth - 1);
        return where(test, a, floating(depth - 1));
      }
      case 7: return exp(-a * a);
      case 8: return log(1 + a * a);
      case 9: return sqrt(2 + cos(a)) - rsqrt(1 + abs(a));
      case 10: return pow(1.5 + sin(a), tanh(floating(depth - 1)));
      case 11: return gelu(a);
      case 12: return gelu_tanh(a) - relu(a) / 2;
      case 13: return silu(a);
      case 14: return clamp(a, -0.6, 0.8);
      default: return a * real(integer(1) % 3) / 2;
    }
  }

  static V real(const V& x) { return x.to(DType::f64); }

  std::mt19937_64 engine_;
  Variables p_;
  Tensor table_;
};

}  // namespace

Expr random_score(uint64_t seed, const AttentionPair& pair, const Tensor& table) {
  const auto& [score, batch, head, query, key, position] = pair;
  return Drawer<Expr>(seed, {score, batch, head, query, key, position}, table).score();
}

Tensor random_score(uint64_t seed, const Tensor& scores, const Tensor& table) {
  const auto [batch, heads, queries, keys] = pair_extents(scores.shape());
  const auto along = [](int64_t extent, size_t later_axes) {
    Shape shape(later_axes + 1, 1);
    shape[0] = extent;
    return Tensor::arange(extent, DType::i64).reshape(shape);
  };
  const Drawer<Tensor>::Variables pair{scores.reshape({batch, heads, queries, keys}),
                                       along(batch, 3),
                                       along(heads, 2),
                                       along(queries, 1),
                                       along(keys, 0),
                                       along(queries, 1) + (keys - queries)};
  return Drawer<Tensor>(seed, pair, table).score().reshape(scores.shape());
}

}  // namespace blksprs::testing

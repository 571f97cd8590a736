// Interval arithmetic: what an expression can be over a whole region of pairs.
//
// A smaller region never gets wider bounds, on either device, since the host sizes a plan by bounds
// that the GPU then refines. So functions that the devices round differently are not bounded.
#pragma once

#include "core/kernels/dense/elementwise.cuh"
#include "core/runtime/portable.cuh"

namespace blksprs {

/// T is double, or int64_t for integers and booleans.
template <class T>
struct Bounds {
  /// The others keep far enough from the ends of T that a sum cannot overflow.
  static constexpr T kFar = std::is_same_v<T, double> ? T(DBL_MAX / 4) : T(INT64_MAX / 4);
  /// Any value at all, even NaN.
  static constexpr Bounds unknown() { return {-kFar, kFar}; }
  static constexpr Bounds between(T least, T most) {
    return least > -kFar && most < kFar ? Bounds{least, most} : unknown();
  }
  static constexpr Bounds of(T value) { return between(value, value); }

  constexpr bool is_known() const { return least > -kFar; }
  constexpr bool is_point() const { return least == most; }
  constexpr bool holds(T value) const { return least <= value && value <= most; }
  constexpr Bounds operator|(Bounds other) const {
    return {std::min(least, other.least), std::max(most, other.most)};
  }

  T least;
  T most;
};

using IntegerBounds = Bounds<int64_t>;

/// For a function that is monotonic in each operand.
template <class T, class F>
constexpr Bounds<T> at_corners(Bounds<T> a, Bounds<T> b, F f) {
  using B = Bounds<T>;
  return B::of(f(a.least, b.least)) | B::of(f(a.least, b.most)) | B::of(f(a.most, b.least)) |
         B::of(f(a.most, b.most));
}

template <class T>
constexpr Bounds<T> bound_product(Bounds<T> a, Bounds<T> b) {
  const auto size = [](Bounds<T> x) { return static_cast<double>(std::max(-x.least, x.most)); };
  if (size(a) * size(b) >= static_cast<double>(Bounds<T>::kFar)) return Bounds<T>::unknown();
  return at_corners(a, b, [](T x, T y) { return x * y; });
}

template <class T>
constexpr Bounds<T> bound_quotient(Bounds<T> a, Bounds<T> b) {
  if (b.holds(0)) return Bounds<T>::unknown();
  return at_corners(a, b, [](T x, T y) {
    if constexpr (std::is_same_v<T, double>) {
      return x / y;
    } else {
      return floored_quotient(x, y);
    }
  });
}

constexpr IntegerBounds bound_remainder(IntegerBounds a, IntegerBounds b) {
  if (b.least <= 0) return IntegerBounds::unknown();
  if (!b.is_point() || !bound_quotient(a, b).is_point()) return {0, b.most - 1};
  return {floored_remainder(a.least, b.least), floored_remainder(a.most, b.least)};
}

/// For a function of one or two operands that is no comparison.
template <class T>
constexpr Bounds<T> bound_function(ElementOp op, Bounds<T> a, Bounds<T> b = {}) {
  using B = Bounds<T>;
  if (!a.is_known() || !b.is_known()) return B::unknown();
  switch (op) {
    case ElementOp::neg: return {-a.most, -a.least};
    case ElementOp::abs:
      return {std::max<T>(std::max(a.least, -a.most), 0), std::max(-a.least, a.most)};
    case ElementOp::add: return B::between(a.least + b.least, a.most + b.most);
    case ElementOp::sub: return B::between(a.least - b.most, a.most - b.least);
    case ElementOp::mul: return bound_product(a, b);
    case ElementOp::relu:  // b is 0
    case ElementOp::maximum: return {std::max(a.least, b.least), std::max(a.most, b.most)};
    case ElementOp::minimum: return {std::min(a.least, b.least), std::min(a.most, b.most)};
    case ElementOp::div:
    case ElementOp::floor_divide: return bound_quotient(a, b);
    default:
      if constexpr (std::is_same_v<T, int64_t>) return bound_remainder(a, b);
      return B::unknown();
  }
}

template <class T>
constexpr IntegerBounds bound_comparison(ElementOp op, Bounds<T> a, Bounds<T> b) {
  if (!a.is_known() || !b.is_known()) return {0, 1};
  const bool are_apart = a.most < b.least || b.most < a.least;
  const bool are_equal = a.is_point() && b.is_point() && !are_apart;
  switch (op) {
    case ElementOp::equal: return {are_equal, !are_apart};
    case ElementOp::not_equal: return {are_apart, !are_equal};
    case ElementOp::less: return {a.most < b.least, a.least < b.most};
    default: return {a.most <= b.least, a.least <= b.most};
  }
}

template <class T>
constexpr Bounds<T> bound_choice(IntegerBounds condition, Bounds<T> a, Bounds<T> b) {
  return !condition.is_point() ? a | b : condition.least != 0 ? a : b;
}

/// For a cast to a type that holds every value below `exact` in size, but for its fraction.
template <class To, class From>
constexpr Bounds<To> bound_cast(Bounds<From> x, double exact) {
  const auto size = static_cast<double>(std::max(-x.least, x.most));
  if (!x.is_known() || size >= exact) return Bounds<To>::unknown();
  return {static_cast<To>(x.least), static_cast<To>(x.most)};
}

/// An offset into a table, axis by axis.
struct OffsetBounds {
  constexpr void add_axis(IntegerBounds index, int64_t extent) {
    may_fault |= index.least < 0 || index.most >= extent;
    const auto inside = [&](int64_t n) { return std::min(std::max<int64_t>(n, 0), extent - 1); };
    offset = {offset.least * extent + inside(index.least),
              offset.most * extent + inside(index.most)};
  }

  bool& may_fault;
  IntegerBounds offset{};
};

/// A table's summary has the bounds of each aligned cell of 16 elements, then those of 128, and
/// then those of 1,024.
struct TableSummary {
  static constexpr int kLevels = 3;
  static constexpr int64_t cell_size(int level) { return 16 << 3 * level; }
  /// With `kLevels`, the number of all cells.
  static constexpr int64_t first_cell(int64_t elements, int level) {
    int64_t cells = 0;
    for (int n = 0; n < kLevels; ++n) cells += n < level ? ceil_div(elements, cell_size(n)) : 0;
    return cells;
  }

  /// Of the elements at those offsets.
  template <class T>
  static constexpr Bounds<T> bound(const Bounds<T>* cells, int64_t elements, IntegerBounds offsets,
                                   bool is_boolean) {
    constexpr int64_t kMostCells = 64;
    int level = 0;
    while (level + 1 < kLevels && cell_size(level + 1) <= offsets.most - offsets.least + 1) ++level;
    if (offsets.most - offsets.least >= kMostCells * cell_size(level))
      return is_boolean ? Bounds<T>{0, 1} : Bounds<T>::unknown();
    cells += first_cell(elements, level);
    const int shift = 4 + 3 * level;
    Bounds<T> all = cells[offsets.least >> shift];
    for (int64_t n = (offsets.least >> shift) + 1; n <= offsets.most >> shift; ++n)
      all = all | cells[n];
    return all;
  }
};

}  // namespace blksprs

#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <type_traits>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

class Expr;

namespace detail {
struct [[gnu::visibility("hidden")]] ExprNode;

Expr traced(std::string_view function, std::initializer_list<Expr> operands);
Expr traced_reduction(std::string_view function, const Expr& x, int dim, bool keepdim);
Expr traced_lookup(const Tensor& table, std::initializer_list<Expr> index);

/// Expressions and numbers, but not numbers alone.
template <class... Operands>
concept Traced = (std::same_as<Operands, Expr> || ...) &&
                 ((std::same_as<Operands, Expr> || std::is_arithmetic_v<Operands>)&&...);
}  // namespace detail

/// @defgroup expressions Expressions
/// You describe a score or a mask by a function on Expr values. The library calls it once, records
/// what it computes, and then computes that for every pair of a query and a key. `fuse` does the
/// same for the elements of tensors.
///
/// The functions below have the meaning and the gradients of their namesakes for tensors. At least
/// one operand must be an Expr, and the others may be numbers.
/// @{

/// One number that is yet to be computed: a floating one, an integer or a boolean. It is immutable
/// and cheap to copy.
///
/// A boolean with an integer gives an integer, and either with a floating operand gives a floating
/// result. Integers behave as i64. An Expr has no value yet, so it cannot be the condition of an
/// `if`; use `where`.
class Expr {
 public:
  /// The integer 0.
  Expr() : Expr(0) {}
  /// A number, whose type makes it floating, an integer or a boolean.
  template <class T>
  requires std::is_arithmetic_v<T> Expr(T number)
      : Expr(Operand(number), std::is_same_v<T, bool>) {}

  /// Converts it as `Tensor::to` would. A narrow floating type rounds it, and passes its gradient.
  Expr to(DType dtype) const;

  /// The same value, through which no gradient flows.
  Expr detach() const { return detail::traced("detach", {*this}); }

  /// The sum.
  friend Expr operator+(const Expr& a, const Expr& b) { return detail::traced("+", {a, b}); }
  /// The difference.
  friend Expr operator-(const Expr& a, const Expr& b) { return detail::traced("-", {a, b}); }
  /// The product.
  friend Expr operator*(const Expr& a, const Expr& b) { return detail::traced("*", {a, b}); }
  /// The quotient, which is floating even for two integers.
  friend Expr operator/(const Expr& a, const Expr& b) { return detail::traced("/", {a, b}); }
  /// The remainder of two integers, with the sign of `b`, as in Python.
  friend Expr operator%(const Expr& a, const Expr& b) { return detail::traced("%", {a, b}); }
  /// The negative.
  friend Expr operator-(const Expr& x) { return detail::traced("negate", {x}); }

  /// Whether `a` equals `b`.
  friend Expr operator==(const Expr& a, const Expr& b) { return detail::traced("==", {a, b}); }
  /// Whether `a` differs from `b`.
  friend Expr operator!=(const Expr& a, const Expr& b) { return detail::traced("!=", {a, b}); }
  /// Whether `a` is less than `b`.
  friend Expr operator<(const Expr& a, const Expr& b) { return detail::traced("<", {a, b}); }
  /// Whether `a` is at most `b`.
  friend Expr operator<=(const Expr& a, const Expr& b) { return detail::traced("<=", {a, b}); }
  /// Whether `a` is greater than `b`.
  friend Expr operator>(const Expr& a, const Expr& b) { return b < a; }
  /// Whether `a` is at least `b`.
  friend Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }

  /// Whether both booleans are true.
  friend Expr operator&(const Expr& a, const Expr& b) { return detail::traced("&", {a, b}); }
  /// Whether either boolean is true.
  friend Expr operator|(const Expr& a, const Expr& b) { return detail::traced("|", {a, b}); }
  /// Whether the boolean is false.
  friend Expr operator~(const Expr& x) { return detail::traced("~", {x}); }

  /// Makes this handle stand for the sum.
  Expr& operator+=(const Expr& other) & { return *this = *this + other; }
  /// Makes this handle stand for the difference.
  Expr& operator-=(const Expr& other) & { return *this = *this - other; }
  /// Makes this handle stand for the product.
  Expr& operator*=(const Expr& other) & { return *this = *this * other; }
  /// Makes this handle stand for the quotient.
  Expr& operator/=(const Expr& other) & { return *this = *this / other; }

  /// The expression as C++ would write it, such as "score - 0.5 * abs(query - key)".
  friend std::string to_string(const Expr& x) { return x.text(); }
  /// Prints that text.
  friend std::ostream& operator<<(std::ostream& out, const Expr& x) { return out << x.text(); }

 private:
  friend struct detail::Access;
  Expr(const Operand& number, bool is_boolean);
  explicit Expr(std::shared_ptr<const detail::ExprNode> node) : impl_(std::move(node)) {}
  std::string text() const;

  std::shared_ptr<const detail::ExprNode> impl_;
};

/// The element of `table` at an index, which is one integer for each axis. A floating table gets a
/// gradient. An index outside the table is an Error, as in `embedding`.
template <std::convertible_to<Expr>... Indices>
Expr lookup(const Tensor& table, const Indices&... index) {
  return detail::traced_lookup(table, {Expr(index)...});
}

/// What a score or a mask may depend on, for one pair of a query and a key.
struct AttentionPair {
  Expr score;     ///< The score after the scale and the built-in options. A mask may not use it.
  Expr batch;     ///< The index over all of q's axes before the heads, flattened.
  Expr head;      ///< The index of q's head.
  Expr query;     ///< The row of q.
  Expr key;       ///< The row of k.
  Expr position;  ///< Where the query stands among the keys: query + keys - queries.
};

/// Takes `a` if the boolean `condition` is true, and else `b`. Both are always computed.
template <class Condition, class A, class B>
requires detail::Traced<Condition, A, B> Expr where(const Condition& condition, const A& a,
                                                    const B& b) {
  return detail::traced("where", {condition, a, b});
}
/// The smaller of the two.
template <class A, class B>
requires detail::Traced<A, B> Expr minimum(const A& a, const B& b) {
  return detail::traced("minimum", {a, b});
}
/// The larger of the two.
template <class A, class B>
requires detail::Traced<A, B> Expr maximum(const A& a, const B& b) {
  return detail::traced("maximum", {a, b});
}
/// Limits x to the range from `low` to `high`.
template <class X, class Low, class High>
requires detail::Traced<X, Low, High> Expr clamp(const X& x, const Low& low, const High& high) {
  return detail::traced("clamp", {x, low, high});
}
/// Raises `base` to a power.
template <class Base, class Exponent>
requires detail::Traced<Base, Exponent> Expr pow(const Base& base, const Exponent& exponent) {
  return detail::traced("pow", {base, exponent});
}
/// The quotient of two integers, rounded down. Dividing by zero is an Error, like a bad index.
template <class A, class B>
requires detail::Traced<A, B> Expr floor_divide(const A& a, const B& b) {
  return detail::traced("floor_divide", {a, b});
}

/// Rounds towards zero, to an integer.
template <detail::Traced X>
Expr to_integer(const X& x) {
  return detail::traced("to_integer", {x});
}
/// Whether x is NaN.
template <detail::Traced X>
Expr isnan(const X& x) {
  return detail::traced("isnan", {x});
}
/// The absolute value. That of an integer is an integer.
template <detail::Traced X>
Expr abs(const X& x) {
  return detail::traced("abs", {x});
}
/// x, or 0 if that is larger. That of an integer is an integer.
template <detail::Traced X>
Expr relu(const X& x) {
  return detail::traced("relu", {x});
}
/// The exponential.
template <detail::Traced X>
Expr exp(const X& x) {
  return detail::traced("exp", {x});
}
/// The natural logarithm.
template <detail::Traced X>
Expr log(const X& x) {
  return detail::traced("log", {x});
}
/// The square root.
template <detail::Traced X>
Expr sqrt(const X& x) {
  return detail::traced("sqrt", {x});
}
/// The reciprocal square root.
template <detail::Traced X>
Expr rsqrt(const X& x) {
  return detail::traced("rsqrt", {x});
}
/// The sine.
template <detail::Traced X>
Expr sin(const X& x) {
  return detail::traced("sin", {x});
}
/// The cosine.
template <detail::Traced X>
Expr cos(const X& x) {
  return detail::traced("cos", {x});
}
/// The hyperbolic tangent.
template <detail::Traced X>
Expr tanh(const X& x) {
  return detail::traced("tanh", {x});
}
/// The logistic function.
template <detail::Traced X>
Expr sigmoid(const X& x) {
  return detail::traced("sigmoid", {x});
}
/// The exact GELU activation.
template <detail::Traced X>
Expr gelu(const X& x) {
  return detail::traced("gelu", {x});
}
/// GELU in its tanh approximation.
template <detail::Traced X>
Expr gelu_tanh(const X& x) {
  return detail::traced("gelu_tanh", {x});
}
/// The SiLU activation.
template <detail::Traced X>
Expr silu(const X& x) {
  return detail::traced("silu", {x});
}
/// The error function.
template <detail::Traced X>
Expr erf(const X& x) {
  return detail::traced("erf", {x});
}
/// log(1 + x), accurate for small x.
template <detail::Traced X>
Expr log1p(const X& x) {
  return detail::traced("log1p", {x});
}
/// exp(x) - 1, accurate for small x.
template <detail::Traced X>
Expr expm1(const X& x) {
  return detail::traced("expm1", {x});
}
/// log(1 + exp(x)), without overflow.
template <detail::Traced X>
Expr softplus(const X& x) {
  return detail::traced("softplus", {x});
}
/// Rounds down, to a floating number.
template <detail::Traced X>
Expr floor(const X& x) {
  return detail::traced("floor", {x});
}
/// Rounds up, to a floating number.
template <detail::Traced X>
Expr ceil(const X& x) {
  return detail::traced("ceil", {x});
}
/// Rounds to the nearest whole number, ties to the even one. The result is floating.
template <detail::Traced X>
Expr round(const X& x) {
  return detail::traced("round", {x});
}

/// The sum of a row, inside `fuse`. Like the next three, it must be called as `(x, -1, true)`.
template <detail::Traced X>
Expr sum(const X& x, int dim, bool keepdim = false) {
  return detail::traced_reduction("sum", x, dim, keepdim);
}
/// The mean of a row.
template <detail::Traced X>
Expr mean(const X& x, int dim, bool keepdim = false) {
  return detail::traced_reduction("mean", x, dim, keepdim);
}
/// The largest element of a row.
template <detail::Traced X>
Expr amax(const X& x, int dim, bool keepdim = false) {
  return detail::traced_reduction("amax", x, dim, keepdim);
}
/// The smallest element of a row.
template <detail::Traced X>
Expr amin(const X& x, int dim, bool keepdim = false) {
  return detail::traced_reduction("amin", x, dim, keepdim);
}

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

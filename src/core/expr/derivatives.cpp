// Reverse mode, by the rules of the elementwise ops' gradients.
#include "core/expr/derivatives.hpp"

#include <algorithm>

namespace blksprs {
namespace {

class Rules {
 public:
  explicit Rules(Code& code) : code_(code) {}

  /// What the n-th operand of the value y gets of y's gradient.
  int share(int y, size_t n, int dy) const {
    const Instruction step = code_[y];
    if (step.form == Instruction::kCast) return dy;
    const int x = step.operands[n];
    const int a = step.operands.front();
    const int b = step.operands.back();
    using enum ElementOp;
    switch (step.op()) {
      case neg: return f(neg, dy);
      case add: return dy;
      case sub: return n == 0 ? dy : f(neg, dy);
      case mul: return times(dy, n == 0 ? b : a);
      case div: return n == 0 ? f(div, dy, b) : f(neg, times(dy, f(div, y, b)));
      case select: return n == 1 ? f(select, a, dy, number(0)) : f(select, a, number(0), dy);
      case maximum: return unless_beaten(f(less, x, n == 0 ? b : a), f(equal, a, b), dy);
      case minimum: return unless_beaten(f(less, n == 0 ? b : a, x), f(equal, a, b), dy);
      case pow: return n == 0 ? of_base(a, b, dy) : of_exponent(a, b, y, dy);
      case exp: return times(dy, y);
      case log: return f(div, dy, x);
      case sqrt: return f(div, dy, times(number(2), y));
      case rsqrt: return f(div, times(times(times(dy, y), y), y), number(-2));
      case sin: return times(dy, f(cos, x));
      case cos: return f(neg, times(dy, f(sin, x)));
      case tanh: return f(tanh_grad, y, dy);
      case sigmoid: return f(sigmoid_grad, y, dy);
      case relu: return f(relu_grad, y, dy);
      case abs: return f(abs_grad, x, dy);
      case gelu: return f(gelu_grad, x, dy);
      case gelu_tanh: return f(gelu_tanh_grad, x, dy);
      default: return f(silu_grad, x, dy);
    }
  }

  int number(int value) const { return code_.literal(ValueKind::floating, value); }

 private:
  template <class... Operands>
  int f(ElementOp op, Operands... operands) const {
    return code_.function(op, {operands...});
  }

  int times(int a, int b) const { return a == number(1) ? b : f(ElementOp::mul, a, b); }
  int zero_if(int condition, int x) const { return f(ElementOp::select, condition, number(0), x); }
  int is_zero(int x) const { return f(ElementOp::equal, x, number(0)); }

  int unless_beaten(int loses, int ties, int dy) const {
    return zero_if(loses, f(ElementOp::select, ties, f(ElementOp::div, dy, number(2)), dy));
  }

  // The limits at a base of 0 are 0, where the plain formulas give 0 times ∞.
  int of_base(int base, int exponent, int dy) const {
    const int lower = f(ElementOp::pow, base, f(ElementOp::sub, exponent, number(1)));
    return zero_if(is_zero(exponent), times(dy, times(exponent, lower)));
  }
  int of_exponent(int base, int exponent, int y, int dy) const {
    const int is_limit =
        f(ElementOp::minimum, is_zero(base), f(ElementOp::less_equal, number(0), exponent));
    return times(dy, zero_if(is_limit, times(y, f(ElementOp::log, base))));
  }

  Code& code_;
};

}  // namespace

std::vector<bool> leads_to(const Code& code, std::span<const int> inputs) {
  std::vector<bool> leads(code.size());
  for (const int input : inputs) leads[input] = true;
  for (int value = 0; value < code.size(); ++value) {
    const auto passes_on = [&](int operand) { return leads[operand]; };
    if (code[value].kind == ValueKind::floating &&
        std::ranges::any_of(code[value].operands, passes_on))
      leads[value] = true;
  }
  return leads;
}

std::vector<int> add_derivatives(Code& code, int result, std::span<const int> inputs) {
  constexpr int kNone = -1;
  const Rules rules(code);
  const std::vector<bool> leads = leads_to(code, inputs);
  std::vector<int> gradients(code.size(), kNone);
  gradients[result] = rules.number(1);
  for (int value = result; value >= 0; --value) {
    if (gradients[value] == kNone || std::ranges::count(inputs, value) > 0) continue;
    for (size_t n = 0; n < code[value].operands.size(); ++n) {
      const int operand = code[value].operands[n];
      if (!leads[operand]) continue;
      const int share = rules.share(value, n, gradients[value]);
      int& total = gradients[operand];
      total = total == kNone ? share : code.function(ElementOp::add, {total, share});
    }
  }
  std::vector<int> derivatives;
  for (const int input : inputs)
    derivatives.push_back(gradients[input] == kNone ? rules.number(0) : gradients[input]);
  return derivatives;
}

std::vector<int> learning_loads(const Code& code, const std::vector<bool>& learns) {
  std::vector<int> loads;
  for (int value = 0; value < code.size(); ++value) {
    if (code[value].form == Instruction::kLoad && learns[code[value].which]) loads.push_back(value);
  }
  return loads;
}

}  // namespace blksprs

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
    if (step.form == Instruction::kReduction)
      return step.reduction() == ReduceOp::sum ? dy : among_ties(x, y, dy);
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
      case erf: return f(erf_grad, x, dy);
      case log1p: return f(div, dy, f(add, x, number(1)));
      case expm1: return times(dy, f(exp, x));
      case softplus: return f(softplus_grad, x, dy);
      case floor:
      case ceil:
      case round: return number(0);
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

  int among_ties(int x, int extreme, int dy) const {
    using enum ElementOp;
    const int wins = f(maximum, f(equal, x, extreme), f(not_equal, x, x));
    const int ties = code_.reduction(ReduceOp::sum, f(select, wins, number(1), number(0)));
    return f(select, wins, f(div, dy, ties), number(0));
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
    if (code[value].kind == ValueKind::floating && !code[value].is(ElementOp::copy) &&
        std::ranges::any_of(code[value].operands, passes_on))
      leads[value] = true;
  }
  return leads;
}

std::vector<int> add_gradients(Code& code, std::span<const Seed> seeds, std::span<const int> inputs,
                               const std::vector<bool>& has_columns) {
  const Rules rules(code);
  const std::vector<bool> leads = leads_to(code, inputs);
  std::vector<int> gradients(has_columns.size(), kNoGradient);
  std::vector<int> from_columns = gradients;
  const auto add_to = [&](int& total, int share) {
    total = total == kNoGradient ? share : code.function(ElementOp::add, {total, share});
  };
  for (const auto [result, gradient] : seeds) add_to(gradients[result], gradient);
  for (auto value = static_cast<int>(gradients.size()) - 1; value >= 0; --value) {
    if (from_columns[value] != kNoGradient)
      add_to(gradients[value], code.reduction(ReduceOp::sum, from_columns[value]));
    if (gradients[value] == kNoGradient || !leads[value] || std::ranges::count(inputs, value) > 0)
      continue;
    for (size_t n = 0; n < code[value].operands.size(); ++n) {
      const int operand = code[value].operands[n];
      if (!leads[operand]) continue;
      const bool is_spread = has_columns[value] && !has_columns[operand];
      add_to((is_spread ? from_columns : gradients)[operand],
             rules.share(value, n, gradients[value]));
    }
  }
  std::vector<int> found(inputs.size());
  std::ranges::transform(inputs, found.begin(), [&](int input) { return gradients[input]; });
  return found;
}

std::vector<int> add_derivatives(Code& code, int result, std::span<const int> inputs) {
  const Seed seed{result, code.literal(ValueKind::floating, 1)};
  std::vector<int> derivatives =
      add_gradients(code, {&seed, 1}, inputs, std::vector<bool>(code.size()));
  for (int& value : derivatives) {
    if (value == kNoGradient) value = code.literal(ValueKind::floating, 0);
  }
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

// The steps inside a score or a mask. Their names start with "expr_".
#include "bindings.hpp"
#include "core/expr/node.hpp"

namespace blksprs::python {
namespace {

Expr operand(nb::handle x) {
  if (nb::isinstance<Expr>(x)) return nb::cast<Expr>(x);
  if (nb::isinstance<Tensor>(x)) return checked_lookup(nb::cast<Tensor>(x), {});
  if (nb::isinstance<nb::bool_>(x)) return nb::cast<bool>(x);
  if (int64_t integer = 0; nb::try_cast(x, integer, false)) return integer;
  if (double real = 0; nb::try_cast(x, real)) return real;
  throw nb::type_error("Expr: expected each operand to be an Expr, a number or a tensor");
}

}  // namespace

std::function<Expr(const AttentionPair&)> of_pair(const std::optional<PairFunction>& function) {
  if (!function) return {};
  return [call = *function](const AttentionPair& p) {
    return call({p.score, p.batch, p.head, p.query, p.key, p.position});
  };
}

void bind_expressions(nb::module_& module, Steps& steps) {
  const nb::class_<Expr> type(module, "Expr");
  const auto named = [](const char* function) { return std::string("expr_") + function; };
  steps.add_quick("expr_of", &operand);
  steps.add_quick("expr_to", [](const Expr& x, DType dtype) { return x.to(dtype); });
  steps.add_quick("expr_lookup", [](const Tensor& table, const nb::args& index) {
    std::vector<Expr> operands;
    for (const nb::handle x : index) operands.push_back(operand(x));
    return checked_lookup(table, operands);
  });
  for (const char* function :
       {"negate", "~", "to_integer", "isnan", "abs", "relu", "exp", "log", "sqrt", "rsqrt", "sin",
        "cos", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu"}) {
    steps.add_quick(named(function).c_str(),
                    [=](nb::handle x) { return detail::traced(function, {operand(x)}); });
  }
  for (const char* function : {"+", "-", "*", "/", "%", "==", "!=", "<", "<=", "&", "|", "minimum",
                               "maximum", "pow", "floor_divide"}) {
    steps.add_quick(named(function).c_str(), [=](nb::handle a, nb::handle b) {
      return detail::traced(function, {operand(a), operand(b)});
    });
  }
  for (const char* function : {"where", "clamp"}) {
    steps.add_quick(named(function).c_str(), [=](nb::handle a, nb::handle b, nb::handle c) {
      return detail::traced(function, {operand(a), operand(b), operand(c)});
    });
  }
}

}  // namespace blksprs::python

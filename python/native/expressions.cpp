// The steps inside a score or a mask. Their names start with "expr_".
#include "bindings.hpp"
#include "core/expr/node.hpp"

namespace blksprs::python {

std::function<Expr(const AttentionPair&)> of_pair(const std::optional<PairFunction>& function) {
  if (!function) return {};
  return [call = *function](const AttentionPair& p) {
    return call({p.score, p.batch, p.head, p.query, p.key, p.position});
  };
}

void bind_expressions(nb::module_& module, Steps& steps) {
  const nb::class_<Expr> type(module, "Expr");
  const auto named = [](const char* function) { return std::string("expr_") + function; };
  steps.add_quick("expr_number", [](bool number) { return Expr(number); });
  steps.add_quick("expr_number", [](int64_t number) { return Expr(number); });
  steps.add_quick("expr_number", [](double number) { return Expr(number); });
  steps.add_quick("expr_to", [](const Expr& x, DType dtype) { return x.to(dtype); });
  steps.add_quick("expr_lookup", [](const Tensor& table, const nb::args& index) {
    return checked_lookup(table, nb::cast<std::vector<Expr>>(index));
  });
  for (const char* function :
       {"negate", "~", "to_integer", "isnan", "abs", "relu", "exp", "log", "sqrt", "rsqrt", "sin",
        "cos", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu"}) {
    steps.add_quick(named(function).c_str(),
                    [=](const Expr& x) { return detail::traced(function, {x}); });
  }
  for (const char* function : {"+", "-", "*", "/", "%", "==", "!=", "<", "<=", "&", "|", "minimum",
                               "maximum", "pow", "floor_divide"}) {
    steps.add_quick(named(function).c_str(), [=](const Expr& a, const Expr& b) {
      return detail::traced(function, {a, b});
    });
  }
  for (const char* function : {"where", "clamp"}) {
    steps.add_quick(named(function).c_str(), [=](const Expr& a, const Expr& b, const Expr& c) {
      return detail::traced(function, {a, b, c});
    });
  }
}

}  // namespace blksprs::python

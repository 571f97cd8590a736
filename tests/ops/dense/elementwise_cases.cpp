#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

const std::vector<DType>& integer_types() {
  static const std::vector types{DType::i32, DType::i64};
  return types;
}

void add_unary_rows(OpTable& table) {
  using Unary = Tensor (*)(const Tensor&);
  const auto unary = [&](const char* name, Unary f, const Numbers& results) -> OpCase& {
    return table.row(name, [f](Args x) { return f(x[0]); })
        .gives({values({-2, 0, 0.5, 3})}, values(results))
        .on({normal({2, 3})})
        .on({normal({33, 136}, 2)})
        .on({normal({0, 4})});
  };
  const auto positive_unary = [&](const char* name, Unary f, const Numbers& results) -> OpCase& {
    return table.row(name, [f](Args x) { return f(x[0]); })
        .gives({values({0.25, 1, 2, 9})}, values(results))
        .on({positive({2, 3})})
        .on({positive({33, 136})});
  };
  unary("negate", operator-, {2, 0, -0.5, -3}).also(integer_types());
  unary("abs", abs, {2, 0, 0.5, 3}).also(integer_types());
  unary("exp", exp, {0.1353353, 1, 1.648721, 20.08554})
      .gives({values({-kInf, -1000, kInf, kNan})}, values({0, 0, kInf, kNan}));
  positive_unary("log", log, {-1.386294, 0, 0.6931472, 2.197225})
      .gives({values({0, -1, kInf})}, values({-kInf, kNan, kInf}));
  positive_unary("sqrt", sqrt, {0.5, 1, 1.414214, 3})
      .gives({values({0, -1, kInf})}, values({0, kNan, kInf}));
  positive_unary("rsqrt", rsqrt, {2, 1, 0.7071068, 0.3333333});
  unary("sin", sin, {-0.9092974, 0, 0.4794255, 0.14112});
  unary("cos", cos, {-0.4161468, 1, 0.8775826, -0.9899925});
  unary("tanh", tanh, {-0.9640276, 0, 0.4621172, 0.9950548})
      .gives({values({-kInf, 1000, kNan})}, values({-1, 1, kNan}));
  unary("sigmoid", sigmoid, {0.1192029, 0.5, 0.6224593, 0.9525741})
      .gives({values({-1000, 1000, kNan})}, values({0, 1, kNan}));
  unary("relu", relu, {0, 0, 0.5, 3}).gives({values({-kInf, kInf, kNan})}, values({0, kInf, kNan}));
  unary("gelu", gelu, {-0.04550026, 0, 0.3457312, 2.99595})
      .gives({values({-1000, 1000, kNan})}, values({0, 1000, kNan}));
  unary("gelu_tanh", gelu_tanh, {-0.04540231, 0, 0.345714, 2.996363})
      .gives({values({-1000, 1000, kNan})}, values({0, 1000, kNan}));
  unary("silu", silu, {-0.2384058, 0, 0.3112297, 2.857722})
      .gives({values({-1000, 1000, kNan})}, values({0, 1000, kNan}));
  unary("erf", erf, {-0.9953223, 0, 0.5204999, 0.9999779});
  positive_unary("log1p", log1p, {0.2231436, 0.6931472, 1.098612, 2.302585});
  unary("expm1", expm1, {-0.8646647, 0, 0.6487213, 19.08554});
  unary("softplus", softplus, {0.1269280, 0.6931472, 0.9740770, 3.048587})
      .gives({values({-1000, 1000, kNan})}, values({0, 1000, kNan}));
  unary("floor", floor, {-2, 0, 0, 3}).gives({values({-0.5, 2.5})}, values({-1, 2}));
  unary("ceil", ceil, {-2, 0, 1, 3});
  unary("round", round, {-2, 0, 0, 3}).gives({values({1.5, -2.5, 0.75})}, values({2, -2, 1}));
  unary("clamp", [](const Tensor& x) { return clamp(x, -1, 1); }, {-1, 0, 0.5, 1});
  unary("numbers on both sides", [](const Tensor& x) { return 1 - (x + 2) * 3 / 2; },
        {1, -2, -2.75, -6.5});
  unary("square", [](const Tensor& x) { return pow(x, 2); }, {4, 0, 0.25, 9});
  unary("power of a number", [](const Tensor& x) { return pow(2, x); }, {0.25, 1, 1.414214, 8});
  positive_unary("reciprocal", [](const Tensor& x) { return 1 / x; }, {4, 1, 0.5, 0.1111111});
}

void add_binary_rows(OpTable& table) {
  using Binary = Tensor (*)(const Operand&, const Operand&);
  using Draw = Input (*)(const Shape&);
  const Draw any_sign = [](const Shape& shape) { return normal(shape, 3); };
  const auto binary = [&](const char* name, Binary f, Draw draw,
                          const Numbers& results) -> OpCase& {
    return table.row(name, [f](Args x) { return f(x[0], x[1]); })
        .gives({values({1, 4}, {2, 1}), values({2, 4})}, values(results, {2, 2}))
        .on({draw({2, 1, 3}), draw({4, 1})})
        .on({draw({33, 136}), draw({33, 136})})
        .on({draw({5, 40, 64}), draw({64})})
        .on({draw({5, 40, 1}), draw({5, 1, 72})})
        .on({draw({3, 2100}), draw({3, 2100})})
        .on({draw({0, 4}), draw({4})});
  };
  binary("add", operator+, any_sign, {3, 5, 6, 8}).also(integer_types());
  binary("subtract", operator-, any_sign, {-1, -3, 2, 0}).also(integer_types());
  binary("multiply", operator*, any_sign, {2, 4, 8, 16}).also(integer_types());
  binary("divide", operator/, positive, {0.5, 0.25, 2, 1});
  binary("pow", pow, positive, {1, 1, 16, 256});
  binary("maximum", maximum, any_sign, {2, 4, 4, 4})
      .gives({values({kNan, 1}), values({1, kNan})}, values({kNan, kNan}))
      .also(integer_types());
  binary("minimum", minimum, any_sign, {1, 1, 2, 4})
      .gives({values({kNan, 1}), values({1, kNan})}, values({kNan, kNan}))
      .also(integer_types());

  const auto comparison = [&](const char* name, Binary f, const Numbers& results, double with_nan) {
    binary(name, f, any_sign, results)
        .gives({values({kNan}), values({kNan})}, values({with_nan}))
        .also(integer_types())
        .without_gradient();
  };
  comparison("equal", operator==, {0, 0, 0, 1}, 0);
  comparison("not equal", operator!=, {1, 1, 1, 0}, 1);
  comparison("less", operator<, {1, 1, 0, 0}, 0);
  comparison("less or equal", operator<=, {1, 1, 0, 1}, 0);
  comparison("greater", operator>, {0, 0, 1, 0}, 0);
  comparison("greater or equal", operator>=, {0, 0, 1, 1}, 0);
}

}  // namespace

void add_elementwise_rows(OpTable& table) {
  add_unary_rows(table);
  add_binary_rows(table);
  const Tensor first = values({1, 1, 0, 0}).to(DType::boolean);
  const Tensor second = values({1, 0, 1, 0}).to(DType::boolean);
  table.row("logic",
            [](Args x) {
              return stack({x[0] & x[1], x[0] | x[1], ~x[0]});
            })
      .gives({first, second}, values({1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1}, {3, 4}))
      .on({flags({9, 40}), flags({9, 40})})
      .without_gradient();
  table.row("isnan", [](Args x) { return isnan(log(x[0])); })
      .gives({values({-1, 0, 1})}, values({1, 0, 0}))
      .on({normal({9, 40})})
      .without_gradient();
  table.row("where", [](Args x) { return where(x[0], x[1], x[2]); })
      .gives({first, values({1, 2, kNan, 4}), values({-1})}, values({1, 2, -1, -1}))
      .on({flags({2, 3}), normal({2, 3}), normal({3})})
      .on({flags({33, 136}), normal({33, 136}, 3), normal({33, 1}, 3)})
      .also(integer_types());
  table.row("masked_fill", [](Args x) { return masked_fill(x[0], x[1], -kInf); })
      .gives({values({1, 2, 3, 4}), second}, values({-kInf, 2, -kInf, 4}))
      .on({normal({2, 3}), flags({3})})
      .on({normal({4, 33, 40}), flags({33, 40})});
}

}  // namespace blksprs::testing

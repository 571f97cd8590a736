#include "op_table/op_case.hpp"
#include "ops/sparse/inputs.hpp"

namespace blksprs::testing {
namespace {

void add_function_rows(OpTable& table) {
  const auto function = [&](const std::string& name, auto f) {
    table.row("sparse " + name, [f](Args x) { return f(x.sparse(0)); })
        .equals([f](Args x) { return where(x.stored(0), f(x.dense(0)), 0); })
        .on({sparse({2, 3, 5}, 2)})
        .on({sparse({2, 50, 70}, 16, 0, 1)});
  };
  function("abs", [](const auto& x) { return abs(x); });
  function("exp", [](const auto& x) { return exp(x); });
  function("log", [](const auto& x) { return log(abs(x) + 1); });
  function("sqrt", [](const auto& x) { return sqrt(abs(x) + 1); });
  function("rsqrt", [](const auto& x) { return rsqrt(abs(x) + 1); });
  function("sin", [](const auto& x) { return sin(x); });
  function("cos", [](const auto& x) { return cos(x); });
  function("tanh", [](const auto& x) { return tanh(x); });
  function("sigmoid", [](const auto& x) { return sigmoid(x); });
  function("relu", [](const auto& x) { return relu(x); });
  function("gelu", [](const auto& x) { return gelu(x); });
  function("gelu_tanh", [](const auto& x) { return gelu_tanh(x); });
  function("silu", [](const auto& x) { return silu(x); });
  function("pow and clamp", [](const auto& x) { return pow(clamp(-x, -1, 2), 3); });
  function("arithmetic with numbers",
           [](const auto& x) { return 3 / (1 + abs(x) * 2) - (4 - 2 * x) / 8 + 5; });
  table.row("sparse sum", [](Args x) { return sum(x.sparse(0) + 1); })
      .equals([](Args x) { return sum(x.dense(0)) + sum(x.stored(0)); })
      .on({sparse({2, 3, 5}, 2)})
      .on({sparse({2, 50, 70}, 16)});
  table
      .row("sparse dropout",
           [](Args x) {
             set_generator_state({});
             return dropout(x.sparse(0), 0.7);
           })
      .gives({BlksprsTensor::ones(Layout::full({2, 2}, 2)) * 3}, values({0, 10, 10, 0}, {2, 2}))
      .on({sparse({2, 3, 5}, 2)})
      .on({sparse({2, 50, 70}, 16)});
}

void add_arithmetic_rows(OpTable& table) {
  const auto of_two_sparse = [&](const std::string& name, auto f) {
    OpCase& row =
        table.row("sparse " + name + " sparse", [f](Args x) { return f(x.sparse(0), x.sparse(1)); })
            .equals([f](Args x) { return f(x.dense(0), x.dense(1)); })
            .also({DType::i32});
    on_matrices(row,
                [](const Shape& shape, int size) {
                  return std::vector{sparse(shape, size), sparse(shape, size, 1)};
                })
        .on({sparse({3, 1, 20, 40}, 8), sparse({1, 2, 20, 40}, 8, 1)})
        .on({sparse({20, 40}, 8), sparse({3, 20, 40}, 8, 1)});
  };
  of_two_sparse("plus", std::plus());
  of_two_sparse("minus", std::minus());
  of_two_sparse("times", std::multiplies());

  const auto with_dense = [&](const std::string& name, auto f) {
    OpCase& row =
        table.row("sparse " + name + " dense", [f](Args x) { return f(x.sparse(0), x[1]); })
            .equals([f](Args x) { return where(x.stored(0), f(x.dense(0), x[1]), 0); })
            .on({sparse({2, 3, 5}, 2), positive({3, 5})});
    for (const Shape& shape :
         {Shape{2, 3, 20, 40}, {3, 20, 40}, {2, 1, 20, 1}, {40}, {2, 3, 1, 1}}) {
      row.on({sparse({2, 3, 20, 40}, 16), positive(shape)});
    }
  };
  with_dense("plus and minus",
             [](const auto& a, const Tensor& b) { return b - (b + a * 2 - b + b); });
  with_dense("times", [](const auto& a, const Tensor& b) { return b * a * b; });
  with_dense("over", [](const auto& a, const Tensor& b) { return a / b; });

  const auto with_column = [&](const char* name, auto f, int sign) {
    on_matrices(
        table.row(name, [f](Args x) { return f(x.sparse(0), x[1]); }).equals([sign](Args x) {
          return (x.dense(0) + sign * x[1]) * x.stored(0);
        }),
        [](const Shape& shape, int size) {
          return std::vector{sparse(shape, size),
                             normal(with_matrix(shape, *(shape.end() - 2), 1))};
        });
  };
  with_column("row_wise_add", row_wise_add, 1);
  with_column("row_wise_sub", row_wise_sub, -1);

  const auto outer = [&](const char* name, auto f, int sign) {
    const auto layout = [](Args x) { return fixed_layout({x[0].size(-1), x[1].size(-1)}, 4); };
    table.row(name, [=](Args x) { return f(x[0], x[1], layout(x)); })
        .equals([=](Args x) {
          return (x[0].unsqueeze(-1) + sign * x[1].unsqueeze(-2)) * stored_elements(layout(x));
        })
        .on({normal({2, 5}), normal({2, 7})})
        .on({normal({2, 3, 50}), normal({3, 70})});
  };
  outer("broadcast_add", broadcast_add, 1);
  outer("broadcast_sub", broadcast_sub, -1);
}

}  // namespace

void add_sparse_elementwise_rows(OpTable& table) {
  add_function_rows(table);
  add_arithmetic_rows(table);
}

}  // namespace blksprs::testing

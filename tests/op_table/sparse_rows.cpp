// Conversions, elementwise ops and row ops on sparse tensors.
#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

/// The blocks of a chequerboard.
Layout chequered(int64_t rows, int64_t cols, int block_size) {
  const auto on_black = [=](int64_t i, int64_t j) {
    return (i / block_size + j / block_size) % 2 == 0;
  };
  return Pattern::from_predicate(rows, cols, on_black).layout(block_size);
}

/// Small, then ragged, wide, large-blocked and empty.
OpCase& on_matrices(OpCase& row,
                    const std::function<std::vector<Input>(const Shape&, int)>& inputs) {
  return row.on(inputs({2, 3, 5}, 2))
      .on(inputs({2, 2, 50, 70}, 16))
      .on(inputs({9, 12}, 1))
      .on(inputs({20, 3000}, 8))
      .on(inputs({2, 128, 192}, 64))
      .on(inputs({200, 300}, 256))
      .on(inputs({2, 0, 8}, 4));
}

OpCase& on_one_matrix(OpCase& row) {
  return on_matrices(row,
                     [](const Shape& shape, int size) { return std::vector{sparse(shape, size)}; });
}

Shape with_matrix(Shape shape, int64_t rows, int64_t cols) {
  *(shape.end() - 2) = rows;
  shape.back() = cols;
  return shape;
}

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

void add_row_rows(OpTable& table) {
  const auto hidden = [](Args x) { return where(x.stored(0), x.dense(0), -kInf); };
  const auto row_of = [](const Numbers& numbers) {
    return to_sparse(values(numbers, {1, numbers.size()}), Layout::full({1, numbers.size()}, 4));
  };
  on_one_matrix(table.row("row_wise_sum", [](Args x) { return row_wise_sum(x.sparse(0)); })
                    .equals([](Args x) { return sum(x.dense(0), -1, true); }));
  on_one_matrix(table.row("row_wise_max", [](Args x) { return row_wise_max(x.sparse(0)); })
                    .equals([=](Args x) { return amax(hidden(x), -1, true); })
                    .gives({row_of({-kInf, -kInf})}, values({-kInf}, {1, 1}))
                    .gives({row_of({1, kNan, 2, 3, 4})}, values({kNan}, {1, 1})));
  on_one_matrix(table.row("sparse softmax", [](Args x) { return softmax(x.sparse(0)); })
                    .equals([=](Args x) { return softmax(hidden(x)); })
                    .gives({row_of({-kInf, -kInf})}, values({0, 0}, {1, 2}))
                    .gives({row_of({1, kNan})}, values({kNan, kNan}, {1, 2})));
  const auto pattern = [](Args x) {
    const BlksprsTensor scores = x.sparse(0);
    return Pattern::causal(scores.size(-2), scores.size(-1)) &
           Pattern::from_mask(scattered({scores.size(-2), scores.size(-1)}, 300) > 0);
  };
  on_one_matrix(
      table
          .row("sparse softmax under a pattern",
               [=](Args x) { return softmax(x.sparse(0), pattern(x)); })
          .equals([=](Args x) { return softmax(where(pattern(x).mask(), hidden(x), -kInf)); }));

  const auto norm = [&](const char* name, const Function& f, const Function& dense) {
    table.row(name, f)
        .equals([dense](Args x) { return dense(x).dense() * x.stored(0); })
        .on({sparse({2, 3, 5}, 2), normal({5}), normal({5})})
        .on({sparse({2, 2, 50, 70}, 16), normal({70}), normal({70})})
        .on({sparse({64, 96}, 32), normal({96}), normal({96})});
  };
  const Function dense_norm = [](Args x) { return layer_norm(x.dense(0), x[1], x[2]); };
  norm(
      "sparse layer_norm", [](Args x) { return layer_norm(x.sparse(0), x[1], x[2]); }, dense_norm);
  norm(
      "sparse rms_norm", [](Args x) { return rms_norm(x.sparse(0), x[1]); },
      [](Args x) { return rms_norm(x.dense(0), x[1]); });
  // With eps 0, a row of padding would make the weight's gradient NaN.
  norm(
      "apply_row_wise",
      [](Args x) {
        return apply_row_wise(x.sparse(0),
                              [&](const Tensor& rows) { return layer_norm(rows, x[1], x[2], 0); });
      },
      [](Args x) { return layer_norm(x.dense(0), x[1], x[2], 1e-30); });
}

}  // namespace

void add_sparse_rows(OpTable& table) {
  add_function_rows(table);
  add_arithmetic_rows(table);
  add_row_rows(table);
  const std::vector exact{DType::i32, DType::i64, DType::boolean};
  const Tensor matrix = values({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  for (const int size : {1, 2, 16, 256}) {
    const auto layout_for = [size](const Tensor& x) {
      return chequered(x.size(-2), x.size(-1), size);
    };
    OpCase& row = table
                      .row("to_sparse at block size " + std::to_string(size),
                           [=](Args x) { return to_sparse(x[0], layout_for(x[0])); })
                      .equals([=](Args x) { return x[0] * Pattern(layout_for(x[0])).mask(); })
                      .on({normal({2, 3, 5})})
                      .on({normal({2, 2, 48, 32}, 3)})
                      .on({normal({270, 41}, 3)})
                      .on({normal({2, 0, 5})})
                      .also(exact);
    if (size == 2) row.gives({matrix}, values({1, 2, 0, 4, 5, 0, 0, 0, 9}, {3, 3}));
  }
  table.row("to_dense", [](Args x) { return to_dense(x.sparse(0), -1); })
      .gives({to_sparse(matrix, chequered(3, 3, 2))},
             values({1, 2, -1, 4, 5, -1, -1, -1, 9}, {3, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({sparse({2, 3, 50, 70}, 16)})
      .on({sparse({128, 64}, 32)})
      .on({sparse({0, 8, 8}, 4)})
      .also(exact);
  // The logarithm of the zero padding is -∞, and its gradient there NaN.
  table
      .row("a function of the values",
           [](Args x) {
             return BlksprsTensor(x.sparse(0).layout(), log(abs(x.sparse(0).values())));
           })
      .gives({to_sparse(values({1, 1, 2}, {1, 3}), Layout::full({1, 3}, 2))},
             values({0, 0, 0.6931472}, {1, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({[] {
        return to_sparse(positive({20, 20})().dense(), Layout::full({20, 20}, 16));
      }});
}

}  // namespace blksprs::testing

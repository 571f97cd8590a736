#include "op_table/op_case.hpp"
#include "ops/sparse/inputs.hpp"

namespace blksprs::testing {

void add_sparse_row_rows(OpTable& table) {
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

}  // namespace blksprs::testing

// Products, norms, softmax, losses and dropout.
#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

void add_product_rows(OpTable& table) {
  const Tensor a = values({1, 2, 3, 4, 5, 6}, {2, 3});
  table.row("matmul", [](Args x) { return matmul(x[0], x[1]); })
      .gives({a, values({1, 0, 0, 1, 2, -1}, {3, 2})}, values({7, -1, 16, -1}, {2, 2}))
      .gives({a, values({1, 0, -1})}, values({-2, -2}))
      .gives({values({1, -1}), a}, values({-3, -3, -3}))
      .gives({values({1, 2}), values({3, 4})}, values({11}, {}))
      .gives({values({}, {1, 0}), values({}, {0, 2})}, values({0, 0}, {1, 2}))
      .on({normal({2, 1, 2, 3}), normal({3, 3, 2})})
      .on({normal({3, 70, 48}), normal({48, 136})})
      .on({normal({37, 50}), normal({4, 50, 19})})
      .on({normal({2, 3, 64, 32}), normal({2, 3, 32, 40})})
      .on({normal({5, 40, 1}), normal({5, 1, 30})})
      .on({normal({40}), normal({40, 30})})
      .on({normal({0, 3}), normal({3, 2})});
  table.row("linear", [](Args x) { return linear(x[0], x[1], x[2]); })
      .gives({values({1, 0, -1}), a, values({10, 20})}, values({8, 18}))
      .on({normal({2, 2, 3}), normal({4, 3}), normal({4})})
      .on({normal({3, 50, 64}), normal({65, 64}), normal({65})})
      .on({normal({700, 40}), normal({136, 40}), normal({136})})
      .on({normal({40}), normal({1, 40}), normal({1})})
      .on({normal({0, 3}), normal({4, 3}), normal({4})})
      .on({normal({2, 0}), normal({4, 0}), normal({4})});
}

void add_norm_rows(OpTable& table) {
  const Tensor row = values({1, 2, 6});
  const auto on_widths = [](OpCase& op_case) {
    op_case.on({normal({2, 2, 5}), normal({5}), normal({5})});
    for (const int width : {33, 384, 1000, 2500, 8200}) {
      op_case.on({normal({37, width}, 2, 1), normal({width}), normal({width})});
    }
    op_case.on({normal({0, 4}), normal({4}), normal({4})});
  };
  on_widths(table.row("layer_norm", [](Args x) { return layer_norm(x[0], x[1], x[2]); })
                .gives({row, values({1, 2, 3}), values({0, 0, 1})},
                       values({-0.9258191, -0.9258191, 5.166186})));
  on_widths(
      table.row("layer_norm without weights", [](Args x) { return layer_norm(x[0], {}, {}, 1); })
          .gives({row}, values({-0.8401681, -0.4200840, 1.260252})));
  on_widths(table.row("rms_norm", [](Args x) { return rms_norm(x[0], x[1]); })
                .gives({row, values({1, 2, 3})}, values({0.2705008, 1.082003, 4.869014})));
}

void add_softmax_rows(OpTable& table) {
  const Tensor scores = values({0, 1, 2, 1e4, 1e4, -kInf, -kInf, -kInf, -kInf}, {3, 3});
  const auto on_widths = [](OpCase& op_case) {
    op_case.on({normal({2, 3, 4})}).on({normal({37, 65}, 2)}).on({normal({3, 128, 8})});
    op_case.on({normal({9, 3000})}).on({normal({2, 0})});
  };
  on_widths(
      table.row("softmax", [](Args x) { return softmax(x[0]); })
          .gives({scores}, values({0.09003057, 0.2447285, 0.6652410, 0.5, 0.5, 0, 0, 0, 0}, {3, 3}))
          .gives({values({1, kNan})}, values({kNan, kNan})));
  on_widths(
      table.row("softmax along a dim", [](Args x) { return softmax(x[0], 0); }).equals([](Args x) {
        return exp(x[0]) / sum(exp(x[0]), 0, true);
      }));
  on_widths(table.row("log_softmax", [](Args x) { return log_softmax(x[0]); })
                .gives({scores}, values({-2.407606, -1.407606, -0.4076060, -0.6931472, -0.6931472,
                                         -kInf, -kInf, -kInf, -kInf},
                                        {3, 3})));

  const auto loss = [&](const char* name, CrossEntropyOptions options, const Tensor& result) {
    table.row(name, [options](Args x) { return cross_entropy(x[0], x[1], options); })
        .gives({values({0, 1, 2, 1e4, 1e4, -kInf, 0, 0, 0}, {3, 3}), integers({2, 0, 1})}, result)
        .on({normal({2, 3, 4}), indices({2, 3}, 4)})
        .on({normal({300, 65}), indices({300}, 65, DType::i32)})
        .on({normal({9, 3000}), indices({9}, 3000)})
        .on({normal({0, 4}), indices({0}, 4)});
  };
  loss("cross_entropy", {}, values({0.7331218}, {}));
  loss("cross_entropy with an ignored index", {.ignore_index = 1}, values({0.5503766}, {}));
  loss("cross_entropy summed", {.reduction = Reduction::sum}, values({2.199365}, {}));
  loss("cross_entropy by row", {1, Reduction::none}, values({0.4076060, 0.6931472, 0}));
}

void add_rotary_rows(OpTable& table) {
  table.row("rotary", [](Args x) { return rotary(x[0], {.base = 4}); })
      .gives({values({1, 2, 3, 4, 1, 0, 0, 1}, {2, 4})},
             values({1, 2, 3, 4, std::cos(1), -std::sin(0.5), std::sin(1), std::cos(0.5)}, {2, 4}))
      .on({normal({2, 3, 4})})
      .on({normal({2, 3, 45, 136})})
      .on({normal({2, 0, 4})});
  table
      .row("rotary at given positions, interleaved, on some columns",
           [](Args x) {
             return rotary(x[0], x[1], {.offset = 1'000'000, .size = 2, .interleaved = true});
           })
      .gives({values({1, 0, 7}, {1, 3}), integers({3})},
             values({std::cos(1'000'003), std::sin(1'000'003), 7}, {1, 3}))
      .on({normal({2, 2, 3, 5}), indices({2, 3}, 9)})
      .on({normal({3, 2, 21, 71}), indices({1, 2, 21}, 1000, DType::i32)});
}

}  // namespace

void add_layer_rows(OpTable& table) {
  add_rotary_rows(table);
  add_product_rows(table);
  add_norm_rows(table);
  add_softmax_rows(table);
  // At seed 0 and offset 0, Philox's published first words are 0.40, 0.88, 0.74 and 0.61 of 2³².
  table
      .row("dropout",
           [](Args x) {
             set_generator_state({});
             return dropout(x[0], 0.7);
           })
      .gives({values({3, 3, 6, 3})}, values({0, 10, 20, 0}))
      .on({normal({3, 5})})
      .on({normal({33, 136})})
      .on({normal({0})});
}

}  // namespace blksprs::testing

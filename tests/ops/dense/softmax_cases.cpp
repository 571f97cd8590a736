#include "op_table/op_case.hpp"

namespace blksprs::testing {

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

  for (const auto& [name, reduction] : {std::pair("linear_cross_entropy", Reduction::mean),
                                        {"linear_cross_entropy by row", Reduction::none}}) {
    const CrossEntropyOptions options{1, reduction};
    table.row(name, [=](Args x) { return linear_cross_entropy(x[0], x[1], x[2], options); })
        .equals([=](Args x) { return cross_entropy(linear(x[0], x[1]), x[2], options); })
        .on({normal({2, 3, 2}), normal({4, 2}), indices({2, 3}, 4)})
        .on({normal({300, 40}), normal({333, 40}, 0.1), indices({300}, 333, DType::i32)})
        .on({normal({0, 2}), normal({4, 2}), indices({0}, 4)});
  }
}

}  // namespace blksprs::testing

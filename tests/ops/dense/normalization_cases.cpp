#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_normalization_rows(OpTable& table) {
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

}  // namespace blksprs::testing

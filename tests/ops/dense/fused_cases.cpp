// The fused ops behind the modules, against the ops that they stand for.
#include "op_table/op_case.hpp"
#include "ops/dense/fused.hpp"

namespace blksprs::testing {
namespace {

Tensor joined(const NormedSum& both) { return cat({both.sum, both.normed}, -1); }

void add_norm_rows(OpTable& table) {
  const auto on_widths = [](OpCase& op_case) {
    op_case.on({normal({2, 2, 5}), normal({2, 2, 5}), normal({5}), normal({5})});
    for (const auto& [rows, width] :
         {std::pair(2500, 36), {37, 384}, {21, 1540}, {3, 8200}, {0, 4}})
      op_case.on(
          {normal({rows, width}, 2, 1), normal({rows, width}), normal({width}), normal({width})});
  };
  on_widths(table
                .row("add_and_norm",
                     [](Args x) { return joined(add_and_norm(x[0], x[1], x[2], x[3], 1e-3)); })
                .equals([](Args x) {
                  return joined({x[0] + x[1], layer_norm(x[0] + x[1], x[2], x[3], 1e-3)});
                }));
  on_widths(table
                .row("add_and_norm of x alone",
                     [](Args x) { return joined(add_and_norm(x[0], {}, {}, {}, 1e-3)); })
                .equals([](Args x) {
                  return joined({x[0], layer_norm(x[0], {}, {}, 1e-3)});
                }));
}

void add_mlp_rows(OpTable& table) {
  const auto on_sizes = [](OpCase& op_case) {
    for (const auto& [rows, in, hidden, out] : {std::array{3, 2, 5, 4},
                                                {300, 72, 264, 40},
                                                {70, 512, 64, 500},
                                                {33, 520, 36, 7},
                                                {0, 4, 8, 4}}) {
      const double spread = 1 / std::sqrt(in);
      op_case.on({normal({1, rows, in}), normal({hidden, in}, 2 * spread), normal({hidden}),
                  normal({out, hidden}, 0.1), normal({out}), normal({1, rows, out})});
    }
  };
  on_sizes(table.row("mlp",
                     [](Args x) {
                       return mlp(x[0], {x[1], x[2]}, {x[3], x[4]}, x[5]);
                     })
               .equals([](Args x) {
                 return x[5] + linear(gelu(linear(x[0], x[1], x[2])), x[3], x[4]);
               }));
  on_sizes(table.row("mlp without biases", [](Args x) { return mlp(x[0], {x[1]}, {x[3]}); })
               .equals([](Args x) { return linear(gelu(linear(x[0], x[1])), x[3]); }));
}

}  // namespace

void add_fused_rows(OpTable& table) {
  add_norm_rows(table);
  add_mlp_rows(table);
}

}  // namespace blksprs::testing

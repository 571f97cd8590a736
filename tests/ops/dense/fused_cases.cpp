// Fused ops, against the ops that they stand for.
#include "op_table/op_case.hpp"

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
                     [](Args x) {
                       return joined(add_and_norm(x[0], x[1], {x[2], x[3], 1e-3}));
                     })
                .equals([](Args x) {
                  return joined({x[0] + x[1], layer_norm(x[0] + x[1], x[2], x[3], 1e-3)});
                }));
  on_widths(table
                .row("add_and_norm of x alone",
                     [](Args x) {
                       return joined(add_and_norm(x[0], {}, {.eps = 1e-3, .centred = false}));
                     })
                .equals([](Args x) {
                  return joined({x[0], rms_norm(x[0], {}, 1e-3)});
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
  on_sizes(
      table.row("gelu_mlp",
                [](Args x) {
                  return gelu_mlp(x[0], {x[1], x[2]}, {x[3], x[4]}, x[5]);
                })
          .equals(
              [](Args x) { return x[5] + linear(gelu(linear(x[0], x[1], x[2])), x[3], x[4]); }));
  on_sizes(
      table.row("gelu_mlp without biases", [](Args x) { return gelu_mlp(x[0], {x[1]}, {x[3]}); })
          .equals([](Args x) { return linear(gelu(linear(x[0], x[1])), x[3]); }));
}

void add_fuse_rows(OpTable& table) {
  const auto normed = [](const auto& x, const auto& y, const auto& weight) {
    const auto s = x + y;
    return s * rsqrt(mean(s * s, -1, true) + 1e-3) * (1 + weight);
  };
  table.row("fuse", [=](Args x) { return fuse(normed, x[0], x[1], x[2]); })
      .equals([=](Args x) { return normed(x[0], x[1], x[2]); })
      .on({normal({2, 3, 4}), normal({3, 1}), normal({4})})
      .on({normal({37, 136}), normal({37, 136}), normal({136})})
      .with_own_kernels();
  table
      .row("fuse with a lookup",
           [](Args x) {
             return fuse([&](auto a, auto n) { return a * lookup(x[2], n); }, x[0], x[1]);
           })
      .equals([](Args x) { return x[0] * index_select(x[2], 0, x[1]); })
      .on({normal({3, 5}), indices({5}, 4), normal({4})})
      .with_own_kernels();
  const auto weights = [](auto x, auto scale) {
    const auto e = exp(x * scale - amax(x * scale, -1, true));
    return e / sum(e, -1, true);
  };
  table.row("fuse of a sparse tensor", [=](Args x) { return fuse(weights, x.sparse(0), x[1]); })
      .equals([](Args x) { return softmax(x.sparse(0) * x[1]); })
      .on({sparse({2, 7, 10}, 4), normal({10})})
      .with_own_kernels();
  table
      .row("fuse of two layouts",
           [](Args x) {
             return fuse([](auto a, auto b) { return a - mean(b, -1, true); }, x.sparse(0),
                         x.sparse(1));
           })
      .equals([](Args x) {
        const Tensor stored = x.stored(0) | x.stored(1);
        return where(stored, x.dense(0) - sum(x.dense(1), -1, true) / sum(stored, -1, true), 0);
      })
      .on({sparse({8, 10}, 2), sparse({8, 10}, 2, 1)})
      .with_own_kernels();
}

}  // namespace

void add_fused_rows(OpTable& table) {
  add_norm_rows(table);
  add_mlp_rows(table);
  add_fuse_rows(table);
}

}  // namespace blksprs::testing

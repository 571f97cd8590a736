// Views, joins, indexing and reductions.
#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

Tensor matrix() { return values({1, 5, 3, 4, 2, 6}, {2, 3}); }

void add_movement_rows(OpTable& table) {
  const auto moving = [&](const char* name, const Function& f, const Tensor& result) {
    table.row(name, f)
        .gives({matrix()}, result)
        .on({normal({2, 3})})
        .on({normal({6, 34, 24}, 3)})
        .also({DType::i32, DType::i64, DType::boolean});
  };
  moving(
      "reshape",
      [](Args x) {
        return x[0].reshape({3, -1});
      },
      values({1, 5, 3, 4, 2, 6}, {3, 2}));
  moving(
      "transpose", [](Args x) { return x[0].transpose(0, -1); },
      values({1, 4, 5, 2, 3, 6}, {3, 2}));
  moving(
      "flatten of a transpose", [](Args x) { return x[0].transpose(0, 1).flatten(); },
      values({1, 4, 5, 2, 3, 6}));
  moving(
      "permute",
      [](Args x) {
        return x[0].flatten(1).unsqueeze(0).permute({2, 0, 1});
      },
      values({1, 4, 5, 2, 3, 6}, {3, 1, 2}));
  moving(
      "expand",
      [](Args x) {
        return x[0].flatten(1)[0].unsqueeze(1).expand({1, -1, 2});
      },
      values({1, 1, 5, 5, 3, 3}, {1, 3, 2}));
  moving(
      "slice", [](Args x) { return x[0].slice(-1, 1, 100).slice(0, -1, 100); },
      values({2, 6}, {1, 2}));
  moving(
      "select", [](Args x) { return x[0].select(1, -2); }, values({5, 2}));
  moving(
      "clone", [](Args x) { return x[0].clone(); }, matrix());
  moving(
      "cat",
      [](Args x) {
        return cat({x[0], x[0].slice(1, 0, 0), x[0].slice(1, 0, 1)}, 1);
      },
      values({1, 5, 3, 1, 4, 2, 6, 4}, {2, 4}));
  moving(
      "stack",
      [](Args x) {
        return stack({x[0][1], x[0][0]}, -1);
      },
      values({4, 1, 2, 5, 6, 3}, {3, 2}));
  moving(
      "chunk", [](Args x) { return chunk(x[0], 2, 1)[1]; }, values({3, 6}, {2, 1}));
  moving(
      "split_with_sizes",
      [](Args x) {
        const auto parts = split_with_sizes(x[0], {1, 0, x[0].size(1) - 1}, 1);
        return cat({parts[2], parts[0], cat(parts, 1)}, 1);
      },
      values({5, 3, 1, 1, 5, 3, 2, 6, 4, 4, 2, 6}, {2, 6}));
  moving(
      "unbind",
      [](Args x) {
        const auto parts = unbind(x[0], -1);
        return cat({parts[2], parts[0]});
      },
      values({3, 6, 1, 4}));
}

void add_indexing_rows(OpTable& table) {
  table.row("embedding", [](Args x) { return embedding(x[0], x[1]); })
      .gives({matrix(), integers({1, 1, 0})}, values({4, 2, 6, 4, 2, 6, 1, 5, 3}, {3, 3}))
      .on({normal({4, 3}), indices({2, 5}, 4)})
      .on({normal({65, 96}), indices({4, 300}, 65, DType::i32)})
      .on({normal({4, 3}), indices({0}, 4)});
  table.row("index_select", [](Args x) { return index_select(x[0], 1, x[1]); })
      .gives({matrix(), integers({2, 0})}, values({3, 1, 6, 4}, {2, 2}))
      .on({normal({2, 4, 3}), indices({5}, 4)})
      .on({normal({5, 40, 33}, 3), indices({70}, 40, DType::i32)})
      .also({DType::i32, DType::i64, DType::boolean});
  table.row("gather", [](Args x) { return gather(x[0], 1, x[1]); })
      .gives({matrix(), integers({2, 1}).unsqueeze(1)}, values({3, 2}, {2, 1}))
      .on({normal({3, 4, 3}), indices({2, 5, 2}, 4)})
      .on({normal({5, 40, 33}), indices({5, 70, 33}, 40)});
}

void add_routing_rows(OpTable& table) {
  const std::vector integer_types{DType::i32, DType::i64};
  const auto along_rows = [&](const char* name, const Function& f,
                              const Tensor& result) -> OpCase& {
    return table.row(name, f)
        .gives({matrix()}, result)
        .on({normal({2, 4, 2}, 3)})
        .on({normal({37, 130}, 3, 1)})
        .on({normal({1, 5001}, 30, 10)})
        .on({normal({0, 3})})
        .also(integer_types);
  };
  const Tensor awkward = values({kNan, 0, -kInf, -0.0, kInf, -1}, {1, 6});
  along_rows(
      "argsort", [](Args x) { return argsort(x[0], 1); }, values({0, 2, 1, 1, 0, 2}, {2, 3}))
      .gives({awkward}, values({2, 5, 1, 3, 4, 0}, {1, 6}))
      .without_gradient();
  along_rows(
      "argsort descending", [](Args x) { return argsort(x[0], 1, true); },
      values({1, 2, 0, 2, 0, 1}, {2, 3}))
      .gives({awkward}, values({0, 4, 1, 3, 5, 2}, {1, 6}))
      .without_gradient();
  along_rows(
      "topk", [](Args x) { return topk(x[0], 2, 1).values; }, values({5, 3, 6, 4}, {2, 2}));
  along_rows(
      "topk's smallest", [](Args x) { return topk(x[0], 1, 1, false).indices; },
      values({0, 1}, {2, 1}))
      .without_gradient();
  along_rows(
      "cumsum", [](Args x) { return cumsum(x[0], 1); }, values({1, 6, 9, 4, 6, 12}, {2, 3}));
  table.row("bincount", [](Args x) { return bincount(x[0], 3); })
      .gives({integers({4, 1, 1})}, values({0, 2, 0, 0, 1}))
      .gives({integers({})}, values({0, 0, 0}))
      .on({indices({5000}, 70, DType::i32)})
      .without_gradient();
  table.row("index_add", [](Args x) { return index_add(x[0], 1, x[1], x[2]); })
      .gives({matrix(), integers({2, 2}), values({10, 20, 30, 40}, {2, 2})},
             values({1, 5, 33, 4, 2, 76}, {2, 3}))
      .on({normal({2, 3, 2}), indices({4}, 3), normal({2, 4, 2})})
      .on({normal({5, 40, 33}, 3), indices({70}, 40, DType::i32), normal({5, 70, 33}, 3)})
      .also(integer_types);
}

void add_reduction_rows(OpTable& table) {
  // Inputs have a mean, so that a sum is well conditioned.
  const auto reducing = [&](const char* name, const Function& f, const Tensor& result) -> OpCase& {
    return table.row(name, f)
        .gives({matrix()}, result)
        .on({normal({2, 3, 2}, 1, 1)})
        .on({normal({37, 130}, 3, 1)})
        .on({normal({3, 700, 33}, 1, 0.25)})
        .on({normal({2, 20001}, 1, 0.25)});
  };
  const std::vector exact{DType::i32, DType::i64, DType::boolean};
  reducing(
      "sum", [](Args x) { return sum(x[0]); }, values({21}, {}))
      .gives({values({})}, values({0}, {}))
      .also(exact);
  reducing(
      "sum along a dim", [](Args x) { return sum(x[0], 1); }, values({9, 12}))
      .on({normal({3, 0})})
      .also(exact);
  reducing(
      "sum keeping the dim", [](Args x) { return sum(x[0], 0, true); }, values({5, 7, 9}, {1, 3}));
  reducing(
      "mean", [](Args x) { return mean(x[0]); }, values({3.5}, {}));
  reducing(
      "mean along a dim", [](Args x) { return mean(x[0], 1); }, values({3, 4}));
  reducing(
      "max", [](Args x) { return max(x[0]); }, values({6}, {}))
      .gives({values({1, kNan, 3})}, values({kNan}, {}))
      .gives({values({-kInf, -kInf})}, values({-kInf}, {}));
  reducing(
      "min", [](Args x) { return min(x[0]); }, values({1}, {}))
      .gives({values({1, kNan, 3})}, values({kNan}, {}));
  reducing(
      "amax", [](Args x) { return amax(x[0], 1); }, values({5, 6}))
      .also(exact);
  reducing(
      "amin", [](Args x) { return amin(x[0], 1, true); }, values({1, 2}, {2, 1}))
      .also(exact);
  reducing(
      "argmax", [](Args x) { return argmax(x[0], 1); }, values({1, 2}))
      .gives({values({2, 7, 7, 1, kNan, 9}, {2, 3})}, values({1, 1}))
      .without_gradient();
  reducing(
      "argmin", [](Args x) { return argmin(x[0], 1); }, values({0, 1}))
      .without_gradient();
  table.row("sum_to_size",
            [](Args x) {
              return sum_to_size(x[0], {x[0].size(-2), 1});
            })
      .gives({matrix().expand({2, 2, 3})}, values({18, 24}, {2, 1}))
      .on({normal({2, 3, 2})})
      .on({normal({3, 4, 37, 50})});
}

}  // namespace

void add_shape_rows(OpTable& table) {
  add_movement_rows(table);
  add_indexing_rows(table);
  add_routing_rows(table);
  add_reduction_rows(table);
}

}  // namespace blksprs::testing

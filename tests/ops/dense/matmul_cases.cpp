#include "op_table/op_case.hpp"

namespace blksprs::testing {

namespace {

/// The inputs are x, the weights and the counts.
Tensor group_by_group(Args x) {
  std::vector<Tensor> parts = split_with_sizes(x[0], x[2].to_vector<int64_t>(), 0);
  for (int64_t n = 0; n < std::ssize(parts); ++n) parts[n] = matmul(parts[n], x[1][n]);
  return cat(parts);
}

/// The inputs are x, two sets of weights, the choices and their gates.
Tensor routed(Args x) {
  const Routing routing(x[3], x[1].size(0));
  return routing.combine(routing.dispatch(x[0], x[1]) * routing.sorted(x[4]).unsqueeze(1), x[2]);
}

/// Each token's factor for each group, [groups, tokens, 1].
Tensor gates_by_group(Args x) {
  return sum(one_hot(x[3], x[1].size(0)) * x[4].unsqueeze(-1), 1).transpose(0, 1).unsqueeze(-1);
}

Tensor each_for_all(Args x) { return sum(matmul(matmul(x[0], x[1]), x[2]) * gates_by_group(x), 0); }

template <class Activation>
void add_gated_row(OpTable& table, const std::string& name, Activation activation) {
  const auto experts = [](int64_t count, int64_t chosen, int64_t width,
                          int64_t hidden) -> std::vector<Input> {
    return {normal({count, width}), normal({5, width, 2 * hidden}), normal({5, hidden, width}),
            indices({count, chosen}, 5), normal({count, chosen})};
  };
  const auto scaled = [](const Tensor& x) { return x / std::sqrt(x.size(1)); };
  table
      .row("a Routing's gated_mlp, " + name,
           [=](Args x) {
             return Routing(x[3], 5).gated_mlp(scaled(x[0]), x[1], x[2], x[4], activation);
           })
      .equals([=](Args x) {
        const std::vector<Tensor> halves = chunk(matmul(scaled(x[0]), x[1]), 2, -1);
        return sum(matmul(activation(halves[0]) * halves[1], x[2]) * gates_by_group(x), 0);
      })
      .on(experts(3, 2, 2, 3))
      .on(experts(300, 3, 200, 264))
      .on(experts(45, 1, 21, 8))
      .on(experts(0, 2, 4, 4));
}

void add_grouped_rows(OpTable& table) {
  const auto groups = [](const Numbers& counts, int64_t in, int64_t out) -> std::vector<Input> {
    return {normal({sum(integers(counts)).item<int64_t>(), in}),
            normal({std::ssize(counts), in, out}), [=] { return integers(counts); }};
  };
  table.row("grouped_matmul", [](Args x) { return grouped_matmul(x[0], x[1], x[2]); })
      .gives({values({1, 2, 3}, {3, 1}), values({10, 20, 30}, {3, 1, 1}), integers({2, 0, 1})},
             values({10, 20, 90}, {3, 1}))
      .equals(group_by_group)
      .on(groups({2, 0, 3}, 3, 2))
      .on(groups({0, 130, 1, 0, 64, 257, 0}, 328, 264))
      .on(groups({0, 70, 0}, 37, 19))
      .on(groups(Numbers(40, 3), 16, 16))
      .on(groups({0, 0}, 3, 2))
      .on(groups({1, 2}, 0, 2))
      .on_every({{}, {0, true}});
  const auto tokens = [](int64_t count, int64_t chosen, int64_t width,
                         int64_t hidden) -> std::vector<Input> {
    return {normal({count, width}), normal({5, width, hidden}), normal({5, hidden, width}),
            indices({count, chosen}, 5), normal({count, chosen})};
  };
  table.row("a Routing's dispatch and combine", routed)
      .equals(each_for_all)
      .on(tokens(3, 2, 2, 3))
      .on(tokens(300, 3, 264, 136))
      .on(tokens(45, 1, 21, 9))
      .on(tokens(0, 2, 4, 4))
      .on_every({{}, {0, true}});
  add_gated_row(table, "with silu", [](const auto& x) { return silu(x); });
  add_gated_row(table, "with a function of one's own",
                [](const auto& x) { return x * sigmoid(1.702 * x) + 0.25; });
}

}  // namespace

void add_matmul_rows(OpTable& table) {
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
  add_grouped_rows(table);
}

}  // namespace blksprs::testing

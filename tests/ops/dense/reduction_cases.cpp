#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_reduction_rows(OpTable& table) {
  // Inputs have a mean, so that a sum is well conditioned.
  const auto reducing = [&](const char* name, const Function& f, const Tensor& result) -> OpCase& {
    return table.row(name, f)
        .gives({small_matrix()}, result)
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
  reducing(
      "logsumexp", [](Args x) { return logsumexp(x[0], 1); }, values({5.142932, 6.142932}))
      .gives({values({-kInf, -kInf, 1e4, 1e4, kInf, 0}, {3, 2})}, values({-kInf, 10000.69, kInf}))
      .gives({values({}, {1, 0})}, values({-kInf}))
      .with_own_kernels();
  reducing(
      "var", [](Args x) { return var(x[0]); }, values({3.5}, {}))
      .with_own_kernels();
  reducing(
      "var along a dim", [](Args x) { return var(x[0], 0, true, 0); },
      values({2.25, 2.25, 2.25}, {1, 3}))
      .with_own_kernels();
  table.row("sum_to_size",
            [](Args x) {
              return sum_to_size(x[0], {x[0].size(-2), 1});
            })
      .gives({small_matrix().expand({2, 2, 3})}, values({18, 24}, {2, 1}))
      .on({normal({2, 3, 2})})
      .on({normal({3, 4, 37, 50})});
}

}  // namespace blksprs::testing

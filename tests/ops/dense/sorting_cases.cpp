#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_sorting_rows(OpTable& table) {
  const std::vector integer_types{DType::i32, DType::i64};
  const auto along_rows = [&](const char* name, const Function& f,
                              const Tensor& result) -> OpCase& {
    return table.row(name, f)
        .gives({small_matrix()}, result)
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
      "topk's largest", [](Args x) { return topk(x[0], 1, 1).indices; }, values({1, 2}, {2, 1}))
      .gives({awkward}, values({0}, {1, 1}))
      .without_gradient();
  along_rows(
      "sort", [](Args x) { return sort(x[0], 1).values; }, values({1, 3, 5, 2, 4, 6}, {2, 3}));
  along_rows(
      "cumsum", [](Args x) { return cumsum(x[0], 1); }, values({1, 6, 9, 4, 6, 12}, {2, 3}));
}

}  // namespace blksprs::testing

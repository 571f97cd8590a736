#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_shifting_rows(OpTable& table) {
  const auto shifting = [&](const char* name, const Function& f, const Tensor& result) {
    table.row(name, f)
        .gives({small_matrix()}, result)
        .on({normal({2, 3, 2})})
        .on({normal({37, 130})})
        .on({normal({0, 4})})
        .also({DType::i64, DType::boolean});
  };
  shifting(
      "pad",
      [](Args x) {
        return pad(x[0], {1, -1, 0, 1}, 1);
      },
      values({1, 1, 5, 1, 4, 2, 1, 1, 1}, {3, 3}));
  shifting(
      "roll", [](Args x) { return roll(x[0], -5, -1); }, values({3, 1, 5, 6, 4, 2}, {2, 3}));
  shifting(
      "flip", [](Args x) { return flip(x[0], 0); }, values({4, 2, 6, 1, 5, 3}, {2, 3}));
  shifting(
      "tril", [](Args x) { return tril(x[0]); }, values({1, 0, 0, 4, 2, 0}, {2, 3}));
  shifting(
      "triu", [](Args x) { return triu(x[0], 1); }, values({0, 5, 3, 0, 0, 6}, {2, 3}));
}

}  // namespace blksprs::testing

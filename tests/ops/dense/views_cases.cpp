// Views and joins.
#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_view_rows(OpTable& table) {
  const auto moving = [&](const char* name, const Function& f, const Tensor& result) {
    table.row(name, f)
        .gives({small_matrix()}, result)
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
      "clone", [](Args x) { return x[0].clone(); }, small_matrix());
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
  moving(
      "collectives in a group of one",
      [](Args x) {
        using namespace distributed;
        const ProcessGroup group;
        return all_to_all(group, all_gather(group, broadcast(group, x[0]), 1), 0, 1);
      },
      small_matrix());
}

}  // namespace blksprs::testing

#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_indexing_rows(OpTable& table) {
  table.row("embedding", [](Args x) { return embedding(x[0], x[1]); })
      .gives({small_matrix(), integers({1, 1, 0})}, values({4, 2, 6, 4, 2, 6, 1, 5, 3}, {3, 3}))
      .on({normal({4, 3}), indices({2, 5}, 4)})
      .on({normal({65, 96}), indices({4, 300}, 65, DType::i32)})
      .on({normal({4, 3}), indices({0}, 4)});
  table.row("index_select", [](Args x) { return index_select(x[0], 1, x[1]); })
      .gives({small_matrix(), integers({2, 0})}, values({3, 1, 6, 4}, {2, 2}))
      .on({normal({2, 4, 3}), indices({5}, 4)})
      .on({normal({5, 40, 33}, 3), indices({70}, 40, DType::i32)})
      .also({DType::i32, DType::i64, DType::boolean});
  table.row("gather", [](Args x) { return gather(x[0], 1, x[1]); })
      .gives({small_matrix(), integers({2, 1}).unsqueeze(1)}, values({3, 2}, {2, 1}))
      .on({normal({3, 4, 3}), indices({2, 5, 2}, 4)})
      .on({normal({5, 40, 33}), indices({5, 70, 33}, 40)});
  table.row("bincount", [](Args x) { return bincount(x[0], 3); })
      .gives({integers({4, 1, 1})}, values({0, 2, 0, 0, 1}))
      .gives({integers({})}, values({0, 0, 0}))
      .on({indices({5000}, 70, DType::i32)})
      .without_gradient();
  table.row("index_add", [](Args x) { return index_add(x[0], 1, x[1], x[2]); })
      .gives({small_matrix(), integers({2, 2}), values({10, 20, 30, 40}, {2, 2})},
             values({1, 5, 33, 4, 2, 76}, {2, 3}))
      .on({normal({2, 3, 2}), indices({4}, 3), normal({2, 4, 2})})
      .on({normal({5, 40, 33}, 3), indices({70}, 40, DType::i32), normal({5, 70, 33}, 3)})
      .also({DType::i32, DType::i64});

  // No place is named twice.
  const auto distinct = [](const Shape& shape, int64_t count) {
    return [=] { return argsort(Tensor::randn(shape), 1).slice(1, 0, count).contiguous(); };
  };
  table.row("scatter", [](Args x) { return scatter(x[0], 1, x[1], x[2]); })
      .gives({small_matrix(), integers({2, 0}).unsqueeze(1), values({10, 20}, {2, 1})},
             values({1, 5, 10, 20, 2, 6}, {2, 3}))
      .on({normal({3, 4, 3}), distinct({2, 4, 2}, 3), normal({2, 3, 2})})
      .on({normal({5, 40, 33}), distinct({5, 40, 33}, 17), normal({5, 17, 33})})
      .also({DType::i64, DType::boolean});
  table.row("scatter_add", [](Args x) { return scatter_add(x[0], 1, x[1], x[2]); })
      .gives({small_matrix(), integers({2, 2}).unsqueeze(0), values({10, 20}, {1, 2})},
             values({1, 5, 33, 4, 2, 6}, {2, 3}))
      .on({normal({3, 4, 3}), indices({2, 5, 2}, 4), normal({2, 5, 2})})
      .on({normal({5, 40, 33}), indices({5, 70, 33}, 40), normal({5, 70, 33})});
  table
      .row("index_copy_",
           [](Args x) {
             return x[0].detach().clone().index_copy_(1, x[1].flatten(), x[2].detach());
           })
      .gives({small_matrix(), integers({2}), values({10, 20}, {2, 1})},
             values({1, 5, 10, 4, 2, 20}, {2, 3}))
      .on({normal({5, 40, 32}), distinct({1, 40}, 17), normal({5, 17, 32})})
      .without_gradient();
  table.row("one_hot", [](Args x) { return one_hot(x[0], 3); })
      .gives({integers({2, 0})}, values({0, 0, 1, 1, 0, 0}, {2, 3}))
      .on({indices({7, 50}, 3, DType::i32)})
      .without_gradient();
}

}  // namespace blksprs::testing

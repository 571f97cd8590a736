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
}

}  // namespace blksprs::testing

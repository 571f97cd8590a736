#include "op_table/op_case.hpp"

namespace blksprs::testing {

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
}

}  // namespace blksprs::testing

#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

/// The blocks of a chequerboard.
Layout chequered(int64_t rows, int64_t cols, int block_size) {
  const auto on_black = [=](int64_t i, int64_t j) {
    return (i / block_size + j / block_size) % 2 == 0;
  };
  return Pattern::from_predicate(rows, cols, on_black).layout(block_size);
}

}  // namespace

void add_sparse_rows(OpTable& table) {
  const std::vector exact{DType::i32, DType::i64, DType::boolean};
  const Tensor matrix = values({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  for (const int size : {1, 2, 16, 256}) {
    const auto layout_for = [size](const Tensor& x) {
      return chequered(x.size(-2), x.size(-1), size);
    };
    OpCase& row = table
                      .row("to_sparse at block size " + std::to_string(size),
                           [=](Args x) { return to_sparse(x[0], layout_for(x[0])); })
                      .equals([=](Args x) { return x[0] * Pattern(layout_for(x[0])).mask(); })
                      .on({normal({2, 3, 5})})
                      .on({normal({2, 2, 48, 32}, 3)})
                      .on({normal({270, 41}, 3)})
                      .on({normal({2, 0, 5})})
                      .also(exact);
    if (size == 2) row.gives({matrix}, values({1, 2, 0, 4, 5, 0, 0, 0, 9}, {3, 3}));
  }
  table.row("to_dense", [](Args x) { return to_dense(x.sparse(0), -1); })
      .gives({to_sparse(matrix, chequered(3, 3, 2))},
             values({1, 2, -1, 4, 5, -1, -1, -1, 9}, {3, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({sparse({2, 3, 50, 70}, 16)})
      .on({sparse({128, 64}, 32)})
      .on({sparse({0, 8, 8}, 4)})
      .also(exact);
  // The logarithm of the zero padding is -∞, and its gradient there NaN.
  table
      .row("a function of the values",
           [](Args x) {
             return BlksprsTensor(x.sparse(0).layout(), log(abs(x.sparse(0).values())));
           })
      .gives({to_sparse(values({1, 1, 2}, {1, 3}), Layout::full({1, 3}, 2))},
             values({0, 0, 0.6931472}, {1, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({[] {
        return to_sparse(positive({20, 20})().dense(), Layout::full({20, 20}, 16));
      }});
}

}  // namespace blksprs::testing

// What the sparse ops' rows share.
#pragma once

#include "op_table/op_case.hpp"

namespace blksprs::testing {

/// The blocks of a chequerboard.
inline Layout chequered(int64_t rows, int64_t cols, int block_size) {
  const auto on_black = [=](int64_t i, int64_t j) {
    return (i / block_size + j / block_size) % 2 == 0;
  };
  return Pattern::from_predicate(rows, cols, on_black).layout(block_size);
}

/// Small, then ragged, wide, large-blocked and empty.
inline OpCase& on_matrices(OpCase& row,
                           const std::function<std::vector<Input>(const Shape&, int)>& inputs) {
  return row.on(inputs({2, 3, 5}, 2))
      .on(inputs({2, 2, 50, 70}, 16))
      .on(inputs({9, 12}, 1))
      .on(inputs({20, 3000}, 8))
      .on(inputs({2, 128, 192}, 64))
      .on(inputs({200, 300}, 256))
      .on(inputs({2, 0, 8}, 4));
}

inline OpCase& on_one_matrix(OpCase& row) {
  return on_matrices(row,
                     [](const Shape& shape, int size) { return std::vector{sparse(shape, size)}; });
}

/// A row for an op that only moves elements, beside the same on dense forms.
inline OpCase& moving(OpTable& table, const std::string& name, const Function& f,
                      const Function& dense) {
  return table.row(name, f).equals(dense).also({DType::i64, DType::boolean});
}

inline Shape with_matrix(Shape shape, int64_t rows, int64_t cols) {
  *(shape.end() - 2) = rows;
  shape.back() = cols;
  return shape;
}

}  // namespace blksprs::testing

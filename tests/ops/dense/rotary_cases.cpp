#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_rotary_rows(OpTable& table) {
  table.row("rotary", [](Args x) { return rotary(x[0], {.base = 4}); })
      .gives({values({1, 2, 3, 4, 1, 0, 0, 1}, {2, 4})},
             values({1, 2, 3, 4, std::cos(1), -std::sin(0.5), std::sin(1), std::cos(0.5)}, {2, 4}))
      .on({normal({2, 3, 4})})
      .on({normal({2, 3, 45, 136})})
      .on({normal({9, 2, 7, 32})})
      .on({normal({2, 0, 4})});
  table
      .row("rotary at given positions, interleaved, on some columns",
           [](Args x) {
             return rotary(x[0], x[1], {.offset = 1'000'000, .size = 2, .interleaved = true});
           })
      .gives({values({1, 0, 7}, {1, 3}), integers({3})},
             values({std::cos(1'000'003), std::sin(1'000'003), 7}, {1, 3}))
      .on({normal({2, 2, 3, 5}), indices({2, 3}, 9)})
      .on({normal({3, 2, 21, 71}), indices({1, 2, 21}, 1000, DType::i32)});
}

}  // namespace blksprs::testing

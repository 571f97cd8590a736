#include "op_table/op_case.hpp"

namespace blksprs::testing {

void add_random_rows(OpTable& table) {
  // At seed 0 and offset 0, Philox's published first words are 0.40, 0.88, 0.74 and 0.61 of 2³².
  table
      .row("dropout",
           [](Args x) {
             set_generator_state({});
             return dropout(x[0], 0.7);
           })
      .gives({values({3, 3, 6, 3})}, values({0, 10, 20, 0}))
      .on({normal({3, 5})})
      .on({normal({33, 136})})
      .on({normal({0})});
}

}  // namespace blksprs::testing

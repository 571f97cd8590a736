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
  const auto scaled = [&](const std::string& name, const RotaryScaling& scaling, double magnitude) {
    const RotaryOptions options{.base = 100, .scaling = scaling};
    table.row("rotary with " + name, [=](Args x) { return rotary(x[0], options); })
        .equals([=](Args x) {
          return rotary(x[0], {}, rotary_frequencies(x[0].size(-1), options), {}) * magnitude;
        })
        .on({normal({2, 3, 8})})
        .on({normal({2, 3, 45, 64})});
  };
  scaled("Llama 3's scaling", Llama3Scaling{.original_length = 64}, 1);
  scaled("YaRN", YarnScaling{.factor = 4, .original_length = 256}, 1 + 0.1 * std::log(4));
  table
      .row("rotary with given frequencies",
           [](Args x) {
             return rotary(x[0], {}, values({2, 0.25}).to(x[0].device()), {.size = 4});
           })
      .gives({values({0, 0, 0, 0, 0, 1, 1, 0, 0, 7}, {2, 5})},
             values({0, 0, 0, 0, 0, std::cos(2), std::cos(0.25), std::sin(2), std::sin(0.25), 7},
                    {2, 5}))
      .on({normal({2, 3, 6})});
}

}  // namespace blksprs::testing

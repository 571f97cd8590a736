#include "op_table/op_case.hpp"
#include "support/selections.hpp"

namespace blksprs::testing {
namespace {

const std::vector<KernelChoice> kBothInstructions{{}, {0, true}};

std::vector<Input> heads(int64_t count, int64_t kv_heads, int64_t length, int64_t size) {
  return {normal({2, count, length, size}), normal({2, kv_heads, length, size}),
          normal({2, kv_heads, length, size})};
}

/// Each key-value head has a selection of its own.
void add_selected_row(OpTable& table, const std::string& name, int64_t block_size, int64_t group) {
  const auto pattern = [=](Args x) {
    const int64_t keys = x[1].size(2);
    const int64_t size = std::min(block_size, keys / 3);
    const Tensor blocks = scattered({2, x[1].size(1), keys, 3}, keys / size + 1) - 1;
    return Pattern::selected(blocks.to(x[0].device()), size, keys) & Pattern::causal(keys);
  };
  table
      .row("attention under " + name,
           [=](Args x) { return attention(x[0], x[1], x[2], pattern(x)); })
      .equals([=](Args x) { return dense_attention(x[0], x[1], x[2], pattern(x).mask()); })
      .on(heads(2, 1, 7, 3))
      .on(heads(2 * group, 2, 210, 64))
      .on_every(kBothInstructions);
}

void add_moba_row(OpTable& table) {
  const auto size_of = [](Args x) { return x[1].size(-2) < 64 ? 4 : 32; };
  const auto counting = [](int64_t queries) -> std::vector<AnyTensor> {
    return {Tensor::zeros({queries, 1}), Tensor::ones({12, 1}),
            Tensor::arange(12).unsqueeze(1) + 1};
  };
  table
      .row("moba_attention",
           [=](Args x) { return moba_attention(x[0], x[1], x[2], size_of(x), 2); })
      .gives(counting(5), values({4.5, 19.0 / 5, 29.0 / 6, 40.0 / 7, 52.0 / 8}, {5, 1}))
      .equals([=](Args x) {
        return dense_attention(x[0], x[1], x[2], moba_mask(x[0], x[1], size_of(x), 2));
      })
      .on(heads(2, 1, 14, 2))
      .on(heads(2, 1, 150, 64))
      .on_every(kBothInstructions);
}

void add_box_rows(OpTable& table) {
  const NeighborhoodOptions boxes{.box = {2, 2}};
  const Tensor rows = (Tensor::arange(6, DType::f64) + 1).unsqueeze(1);
  const Tensor in_boxes = values({1, 2, 4, 5, 3, 0, 6, 0}, {8, 1});
  table.row("to_boxes",
            [=](Args x) {
              return to_boxes(x[0], {2, 3}, boxes);
            })
      .gives({rows}, in_boxes)
      .on({normal({2, 6, 3})});
  table.row("from_boxes",
            [=](Args x) {
              return from_boxes(x[0], {2, 3}, boxes);
            })
      .gives({in_boxes}, rows)
      .on({normal({2, 8, 3})});

  const auto grid_of = [](Args x) { return x[0].size(2) == 6 ? Shape{1, 2, 3} : Shape{5, 6, 9}; };
  const Shape window{3, 2, 4};
  const NeighborhoodOptions options{.stride = {1, 2, 1}, .dilation = {1, 1, 2}, .box = {2, 3, 2}};
  table
      .row("attention under a neighborhood in boxes",
           [=](Args x) {
             const auto ordered = [&](size_t n) { return to_boxes(x[n], grid_of(x), options); };
             const Tensor q = ordered(0);
             const Pattern pattern = Pattern::neighborhood(grid_of(x), window, options);
             return from_boxes(attention(q, ordered(1), ordered(2), pattern), grid_of(x), options);
           })
      .equals([=](Args x) {
        return dense_attention(x[0], x[1], x[2], neighborhood_mask(grid_of(x), window, options));
      })
      .on(heads(1, 1, 6, 2))
      .on(heads(2, 2, 270, 64));
}

}  // namespace

void add_selection_rows(OpTable& table) {
  add_selected_row(table, "selected blocks", 48, 2);
  add_selected_row(table, "selected tokens", 1, 5);
  add_moba_row(table);
  add_box_rows(table);
  table
      .row("choose_blocks",
           [](Args x) {
             const int64_t queries = x[0].size(-2);
             return choose_blocks(x[0], x[1], Pattern::causal(queries, x[1].size(-2)), 2);
           })
      .gives({values({1, 1, -1, 0}, {4, 1}), values({3, 5, 4, 5}, {4, 1})},
             values({0, -1, 0, 1, 0, 2, 0, 1}, {4, 2}))
      .on({normal({2, 20, 24}), normal({1, 30, 24})})
      .without_gradient();
}

}  // namespace blksprs::testing

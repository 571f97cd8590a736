// Causal and window layouts for sequences of given lengths, and masks of partly visible blocks.
#include "blksprs/sparse/masks.hpp"

#include "core/pattern/pattern_node.hpp"
#include "core/pattern/tile_walk.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr int64_t kNoLimit = INT64_MAX;

Pattern window_within(std::string_view op, const Tensor& lengths, int64_t width) {
  check_integer(op, "lengths", lengths);
  check_positive(op, "width", width);
  const auto [shortest, longest] =
      integer_range(lengths).value_or(std::pair<int64_t, int64_t>(0, 0));
  if (shortest < 0) fail(op, "expected lengths of 0 or more, got {}", shortest);
  return Pattern::padded(lengths, longest) & Pattern::window(longest, width);
}

}  // namespace

BlksprsTensor hidden_mask(const Pattern& pattern, const Layout& layout, Device device) {
  constexpr auto kOp = "hidden_mask";
  const OpScope scope(kOp);
  check_defined(kOp, "layout", layout);
  const BatchMap pattern_batch = check_pattern_fits(kOp, pattern, layout.shape());
  const TileShape shape{layout.block_size(), layout.block_size()};
  std::vector<Block> blocks;
  std::vector<uint8_t> hidden;
  for_each_block(pattern, pattern_batch, layout,
                 [&](const Block& block, std::span<const uint64_t> mask) {
                   if (mask.empty()) return;
                   blocks.push_back(block);
                   for (int i = 0; i < shape.rows; ++i) {
                     for (int j = 0; j < shape.cols; ++j)
                       hidden.push_back(~mask[i * shape.words_per_row() + j / 64] >> j % 64 & 1);
                   }
                 });
  const Layout partial = Layout::from_blocks(layout.shape(), layout.block_size(), blocks);
  return {partial, uploaded(hidden.data(), values_shape(partial), DType::boolean, device)};
}

BlksprsTensor hidden_mask(const Pattern& pattern, int block_size, Device device) {
  check_defined("hidden_mask", "pattern", pattern);
  return hidden_mask(pattern, pattern.layout(block_size), device);
}

Layout Layout::causal(const Tensor& lengths, int block_size) {
  return window_within("Layout::causal", lengths, kNoLimit).layout(block_size);
}

Layout Layout::window(const Tensor& lengths, int64_t width, int block_size) {
  return window_within("Layout::window", lengths, width).layout(block_size);
}

BlksprsTensor causal_mask(const Tensor& lengths, int block_size) {
  const Pattern pattern = window_within("causal_mask", lengths, kNoLimit);
  return hidden_mask(pattern, block_size, lengths.device());
}

BlksprsTensor window_mask(const Tensor& lengths, int64_t width, int block_size) {
  const Pattern pattern = window_within("window_mask", lengths, width);
  return hidden_mask(pattern, block_size, lengths.device());
}

}  // namespace blksprs

// Layouts that pick a number of blocks in each block row: by score, or at random.
#include <algorithm>
#include <set>

#include "core/kernels/backend.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/runtime/philox.cuh"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {
namespace {

int64_t blocks_in_row(std::string_view op, int64_t wanted, const Shape& grid) {
  if (wanted < 0) fail(op, "expected 0 or more blocks in each row, got {}", wanted);
  return std::min(wanted, grid.back());
}

}  // namespace

Layout Layout::top_k(const Tensor& scores, int64_t k, int block_size) {
  return top_k(scores, k, block_size, shape_of_grid("Layout::top_k", "scores", scores, block_size));
}

Layout Layout::top_k(const Tensor& scores, int64_t k, int block_size, const Shape& shape) {
  constexpr auto kOp = "Layout::top_k";
  const OpScope scope(kOp, scores);
  check_floating(kOp, "scores", scores);
  check_shape(kOp, "scores", scores, grid_shape(kOp, shape, block_size));
  const Device device = scores.device();
  const Tensor rows =
      reshaped(contiguous_of(scores), {leading(scores.shape(), 1).numel(), scores.size(-1)});
  const Tensor numbers =
      backend(device).layouts.top_positions(rows, blocks_in_row(kOp, k, scores.shape()));
  return layout_from_numbers(kOp, shape, block_size, numbers);
}

Layout Layout::random(const Shape& shape, int64_t count, int block_size, uint64_t seed) {
  constexpr auto kOp = "Layout::random";
  const Shape grid = grid_shape(kOp, shape, block_size);
  count = blocks_in_row(kOp, count, grid);
  check_block_count(kOp, leading(grid, 1).numel() * count);
  const auto append_row = [&](int64_t batch, int64_t row, std::vector<int32_t>& columns) {
    const RandomStream random{seed, static_cast<uint64_t>(batch * grid[grid.size() - 2] + row)};
    // Floyd's sampling: every subset is as likely, with one draw for each member.
    std::set<int32_t> chosen;
    for (int64_t last = grid.back() - count; last < grid.back(); ++last) {
      const auto drawn = static_cast<int32_t>(random(last)[0] * (last + 1) >> 32);
      if (!chosen.insert(drawn).second) chosen.insert(static_cast<int32_t>(last));
    }
    columns.insert(columns.end(), chosen.begin(), chosen.end());
  };
  return derived_layout({kRandom, id_of_list(shape), count, block_size, static_cast<int64_t>(seed)},
                        [&] { return layout_from_rows(kOp, shape, block_size, append_row); });
}

}  // namespace blksprs

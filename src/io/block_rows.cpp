#include "io/block_rows.hpp"

#include <algorithm>

#include "core/runtime/fail.hpp"

namespace blksprs {

std::vector<Block> blocks_of_rows(std::string_view op, std::span<const int64_t> offsets,
                                  std::span<const int64_t> columns, int64_t block_cols) {
  const int64_t base = offsets.front();
  if ((base != 0 && base != 1) || !std::is_sorted(offsets.begin(), offsets.end()) ||
      offsets.back() - base != std::ssize(columns)) {
    fail(op, "expected row offsets that rise from 0 or 1 by {} in all, got some from {} to {}",
         columns.size(), base, offsets.back());
  }
  std::vector<Block> blocks;
  blocks.reserve(columns.size());
  for (int64_t row = 0; row + 1 < std::ssize(offsets); ++row) {
    for (int64_t n = offsets[row] - base; n < offsets[row + 1] - base; ++n) {
      if (columns[n] < base || columns[n] - base >= block_cols)
        fail(op, "expected block columns in [{}, {}), got {}", base, base + block_cols, columns[n]);
      blocks.emplace_back(row, columns[n] - base);
    }
  }
  return blocks;
}

}  // namespace blksprs

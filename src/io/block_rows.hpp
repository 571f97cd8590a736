#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "blksprs/layout.hpp"

namespace blksprs {

/// The blocks of compressed rows that come from outside, checked, in their order. Offsets and
/// columns count from the first offset, 0 or 1. There is at least one offset.
std::vector<Block> blocks_of_rows(std::string_view op, std::span<const int64_t> offsets,
                                  std::span<const int64_t> columns, int64_t block_cols);

}  // namespace blksprs

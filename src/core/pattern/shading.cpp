#include "core/pattern/shading.hpp"

#include <algorithm>

#include "core/pattern/pattern_node.hpp"

namespace blksprs {

Shading shading_of(const Pattern& pattern, int64_t most_cells, int64_t grain) try {
  constexpr int64_t kSampledRows = 8192;
  constexpr int64_t kSampledIntervals = 1 << 16;  // in each row of cells
  const PatternNode& node = node_of(pattern);
  if (node.batch.numel() == 0 || node.queries == 0 || node.keys == 0) return {};
  const int64_t height = round_up(ceil_div(node.queries, most_cells), grain);
  const int64_t width = round_up(ceil_div(node.keys, most_cells), grain);
  const int64_t least_stride = ceil_div(height * most_cells, kSampledRows);
  Shading shading{height, width};
  for (int64_t top = 0; top < node.queries; top += height) {
    std::vector<double>& shares = shading.shares.emplace_back(ceil_div(node.keys, width));
    const int64_t bottom = std::min(top + height, node.queries);
    const int64_t intervals = std::ssize(visible_keys(node, 0, (top + bottom) / 2));
    const int64_t stride = std::clamp((bottom - top) * intervals / kSampledIntervals, least_stride,
                                      std::max(bottom - top, least_stride));
    const int64_t first = top + (stride - least_stride) / 2;
    for (int64_t query = first; query < bottom; query += stride) {
      for (const auto& [begin, end] : visible_keys(node, 0, query)) {
        for (int64_t cell = begin / width; cell * width < end; ++cell) {
          shares[cell] += static_cast<double>(std::min(end, (cell + 1) * width) -
                                              std::max(begin, cell * width));
        }
      }
    }
    const int64_t rows = ceil_div(bottom - first, stride);
    for (int64_t cell = 0; cell < std::ssize(shares); ++cell)
      shares[cell] /= static_cast<double>(rows * std::min(width, node.keys - cell * width));
  }
  return shading;
} catch (const std::bad_alloc&) {
  fail_host_memory("Pattern", "the keys of one query, to draw them,");
}

}  // namespace blksprs

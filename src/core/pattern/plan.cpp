#include "core/pattern/plan.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "core/kernels/backend.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan_capacity.hpp"
#include "core/runtime/cache.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

using Mask = std::vector<uint64_t>;

Mask transposed(const Mask& mask, TileShape shape) {
  const TileShape flipped{shape.cols, shape.rows};
  Mask result(flipped.mask_words());
  for (int word = 0; word < shape.mask_words(); ++word) {
    const int row = word / shape.words_per_row();
    for (uint64_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      const int col = word % shape.words_per_row() * 64 + std::countr_zero(bits);
      result[col * flipped.words_per_row() + row / 64] |= 1ULL << (row % 64);
    }
  }
  return result;
}

/// Numbers masks in the order of their first appearance.
class MaskTable {
 public:
  int32_t index_of(std::span<const uint64_t> mask) {
    if (mask.empty()) return PlannedTile::kFull;
    if (const auto found = indices_.find(mask); found != indices_.end()) return found->second;
    const auto next = static_cast<int32_t>(indices_.size());
    return indices_[Mask(mask.begin(), mask.end())] = next;
  }

  /// The masks, each of `shape`, transposed on request.
  Mask words(TileShape shape, bool transpose) const {
    Mask words;
    for (const auto& [mask, index] : indices_) {
      const Mask stored = transpose ? transposed(mask, shape) : mask;
      words.resize(indices_.size() * stored.size());
      std::copy(stored.begin(), stored.end(), &words[index * stored.size()]);
    }
    return words;
  }

 private:
  /// Of masks of one size.
  struct ByBytes {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    bool operator()(std::span<const uint64_t> a, std::span<const uint64_t> b) const {
      return std::memcmp(a.data(), b.data(), a.size_bytes()) < 0;
    }
  };

  std::map<Mask, int32_t, ByBytes> indices_;
};

}  // namespace

TilePlan new_tile_plan(const Pattern& pattern, PlanRows plan_rows, TileShape shape, Device device) {
  const PatternNode& node = node_of(pattern);
  const bool by_keys = plan_rows == PlanRows::keys;
  const TileShape pattern_shape = in_pattern(plan_rows, shape);
  const int64_t rows_per_batch = ceil_div(by_keys ? node.keys : node.queries, shape.rows);

  std::vector<std::vector<PlannedTile>> lists(node.batch.numel() * rows_per_batch);
  MaskTable table;
  for_each_tile(pattern, pattern_shape, [&](const Block& tile, std::span<const uint64_t> mask) {
    const auto col = static_cast<int32_t>(by_keys ? tile.row : tile.col);
    lists[tile.batch * rows_per_batch + (by_keys ? tile.col : tile.row)].push_back(
        {col, table.index_of(mask)});
  });

  std::vector<PlannedRow> rows;
  std::vector<PlannedTile> tiles;
  for (const auto& list : lists) {
    rows.push_back({std::ssize(tiles), static_cast<int32_t>(list.size()),
                    static_cast<int32_t>(std::ssize(rows) % rows_per_batch)});
    tiles.insert(tiles.end(), list.begin(), list.end());
  }
  for (auto batch = rows.begin(); batch != rows.end(); batch += rows_per_batch) {
    std::sort(batch, batch + rows_per_batch, [](const PlannedRow& a, const PlannedRow& b) {
      return std::pair(b.tile_count, a.row) < std::pair(a.tile_count, b.row);
    });
  }
  const auto placed = [&](const auto& values) {
    const size_t words = std::span(values).size_bytes() / sizeof(int64_t);
    return uploaded(values.data(), {words}, DType::i64, device);
  };
  TilePlan plan{rows_per_batch, placed(rows), placed(tiles),
                placed(table.words(pattern_shape, by_keys))};
  plan.measure(rows);
  return plan;
}

void TilePlan::measure(std::span<const PlannedRow> all_rows) {
  double total = 0;
  for (const PlannedRow& row : all_rows) total += row.tile_count;
  const double mean = std::max(total / static_cast<double>(all_rows.size()), 1.0);
  for (int64_t n = 0; n < std::ssize(all_rows); ++n) {
    const double ratio = all_rows[n].tile_count / mean;
    if (ratio > 3) {
      outliers = std::max(outliers, n % rows_per_batch + 1);
    } else {
      spread = std::max(spread, ratio);
    }
  }
}

TilePlan tile_plan(const Pattern& pattern, PlanRows rows, TileShape shape, Device device) {
  static Cache<TilePlan> plans;
  return plans.get(
      {node_of(pattern).id, static_cast<int64_t>(rows), shape.rows, shape.cols, device.index()},
      [&] {
        TilePlan plan;
        backend(device).runtime.finish_now(
            device, [&] { plan = new_tile_plan(pattern, rows, shape, device); });
        return plan;
      });
}

int64_t planned_tile_estimate(const Pattern& pattern, PlanRows rows, TileShape shape) {
  static Cache<int64_t> counts;
  const TileShape tile = in_pattern(rows, shape);
  return counts.get({node_of(pattern).id, tile.rows, tile.cols}, [&] {
    constexpr int64_t kUsualRarity = 8;
    return node_of(pattern).gpu_plans ? plan_capacity(pattern, tile, kUsualRarity).tiles
                                      : estimate_tile_count(pattern, tile);
  });
}

BlockMasks block_masks(const Pattern& pattern, const Layout& layout, Device device) {
  static Cache<BlockMasks> cache;
  return cache.get({node_of(pattern).id, impl_of(layout).id, device.index()}, [&] {
    MaskTable table;
    std::vector<int64_t> indices;
    for_each_block(pattern, check_pattern_fits("block_masks", pattern, layout.shape()), layout,
                   [&](const Block&, auto mask) { indices.push_back(table.index_of(mask)); });
    const TileShape shape{layout.block_size(), layout.block_size()};
    return BlockMasks{uploaded_table(indices, device),
                      uploaded_table(table.words(shape, false), device)};
  });
}

}  // namespace blksprs

#include "support/random_patterns.hpp"

#include <numeric>

#include "core/pattern/pattern_node.hpp"
#include "support/selections.hpp"

namespace blksprs::testing {
namespace {

Expected random_term(std::mt19937& random, int64_t n, Device device) {
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  const Tensor i = query_index(n);
  const Tensor j = key_index(n);
  const int64_t a = up_to(n);
  const int64_t b = up_to(n);
  const auto placed = [&](const Tensor& x) { return random() % 4 == 0 ? x : x.to(device); };
  switch (up_to(16)) {
    case 0: return {Pattern::band(n, a, b), (j >= i - a) & (j <= i + b)};
    case 1: {
      const Tensor flags = Tensor::rand({2, 1, n}) < 0.02;
      return {Pattern::global(placed(flags)), flags.unsqueeze(-1) | flags.unsqueeze(-2)};
    }
    case 2: {
      const Tensor ids =
          (sin(Tensor::arange(2 * n) / (1 + a)) * 2.5).to(DType::i32).reshape({2, 1, n});
      return {Pattern::segments(placed(ids)),
              (ids.unsqueeze(-1) == ids.unsqueeze(-2)) & (ids.unsqueeze(-1) >= 0)};
    }
    case 3: return {Pattern::documents({a, 0, n - a}), (i < a) == (j < a)};
    case 4: {
      const Tensor lengths = Tensor::from_vector(std::vector{a, b}, {2, 1}, DType::i64);
      return {Pattern::padded(placed(lengths), n), maximum(i, j) < lengths.reshape({2, 1, 1, 1})};
    }
    case 5: {
      const Layout layout = random_layout({1, 2, n, n}, 1 << up_to(8), 0.6);
      return {Layout::from_grid(placed(layout.grid()), layout.block_size(), layout.shape()),
              stored_elements(layout)};
    }
    case 6: {
      const int64_t step = 1 + up_to(a);
      const Tensor steps = (j - i).to(DType::f64) / step;
      return {Pattern::dilated_band(n, a, b / step, step),
              (steps == steps.to(DType::i64)) & (steps >= -a) & (steps <= b / step)};
    }
    case 7: return {Pattern::prefix(n, a), (j < a).expand({n, n})};
    case 8: {
      const Tensor counts = Tensor::from_vector(std::vector{a, b}, {2, 1}, DType::i32);
      return {Pattern::prefix(n, placed(counts)),
              (j < counts.reshape({2, 1, 1, 1})).expand({2, 1, n, n})};
    }
    case 9: {
      const int size = 1 << up_to(8);
      const Tensor scores = Tensor::rand(Layout::full({2, 2, n, n}, size).grid().shape());
      const auto of = [&](const Tensor& x) {
        return Layout::top_k(x, 1 + a / size, size, {2, 2, n, n});
      };
      return {of(placed(scores)), stored_elements(of(scores))};
    }
    case 10: {
      const Layout layout = random_layout({1, 2, n, n}, 1 << up_to(8), 0.6);
      const BlksprsTensor flags = to_sparse((Tensor::rand({1, 2, n, n}) < 0.9) | (i < a), layout);
      return {pattern_of(flags.to(device)), to_dense(flags)};
    }
    case 11: {
      const Tensor ids =
          (sin(Tensor::arange(2 * n) / (1 + a)) * 2.5).to(DType::i32).reshape({2, n});
      const Tensor table = placed(ids);
      const auto sees = [&](const AttentionPair& p) {
        return (lookup(table, p.batch, p.query) == lookup(table, p.batch, p.key)) &
               (p.key - p.query <= b * p.head);
      };
      const Tensor reach = integers({0, 1}).reshape({2, 1, 1}) * b;
      return {Pattern::from_function({2, 2, n, n}, sees),
              (ids.reshape({2, 1, n, 1}) == ids.reshape({2, 1, 1, n})) & (j - i <= reach)};
    }
    case 12: {
      const auto sees = [&](const AttentionPair& p) {
        return abs(p.query / 2 - p.key + a / 4) < b;
      };
      return {Pattern::from_function({n, n}, sees), abs(i.to(DType::f64) / 2 - j + a / 4) < b};
    }
    case 13:
    case 14: {
      const int64_t size = 1 + up_to(a);
      const Tensor blocks = random_entries({1 + up_to(1), 1 + up_to(1), n, 1 + up_to(4)}, size, n);
      return {Pattern::selected(placed(blocks), size, n), selected_mask(blocks, size, n)};
    }
    case 15: {
      const int64_t height = std::gcd(n, 60);
      const Shape grid{height, n / height};
      const Shape window{2 + up_to(height), 1 + b / height};
      const NeighborhoodOptions options{.stride = {1 + a % 2, 1}, .dilation = {1, 1 + b % 2}};
      return {Pattern::neighborhood(grid, window, options),
              neighborhood_mask(grid, window, options)};
    }
    default: {
      const Tensor mask = (Tensor::rand({n, n}) < 0.9) | (j < a);
      return {Pattern::from_mask(placed(mask)), mask};
    }
  }
}

/// The pairs that a plan shows, [batch, rows, cols] padded to whole tiles.
Tensor expand_plan(const TilePlan& plan, TileShape shape, int64_t batch, int64_t side) {
  Tensor shown = Tensor::zeros({batch, side, side}, DType::boolean);
  const std::array host{plan.rows.to(Device::cpu()), plan.tiles.to(Device::cpu()),
                        plan.masks.to(Device::cpu())};
  const auto* rows = static_cast<const PlannedRow*>(host[0].data<void>());
  const auto* tiles = static_cast<const PlannedTile*>(host[1].data<void>());
  const auto* masks = static_cast<const uint64_t*>(host[2].data<void>());
  const int area = shape.rows * shape.cols;
  for (int64_t n = 0; n < batch * plan.rows_per_batch; ++n) {
    for (const PlannedTile& tile : std::span(tiles + rows[n].first_tile, rows[n].tile_count)) {
      const bool full = tile.mask == PlannedTile::kFull;
      const int64_t top = n / plan.rows_per_batch * side + int64_t{rows[n].row} * shape.rows;
      bool* corner = shown.data<bool>() + top * side + int64_t{tile.col} * shape.cols;
      int visible = 0;
      for (int i = 0; i < shape.rows; ++i) {
        for (int j = 0; j < shape.cols; ++j) {
          const int word = tile.mask * shape.mask_words() + i * shape.words_per_row() + j / 64;
          corner[i * side + j] = full || (masks[word] >> j % 64 & 1) != 0;
          visible += corner[i * side + j] ? 1 : 0;
        }
      }
      REQUIRE((full || (visible > 0 && visible < area)));
    }
  }
  return shown;
}

}  // namespace

Expected random_expression(std::mt19937& random, int64_t n, int depth, Device device) {
  if (depth == 0) return random_term(random, n, device);
  const Expected a = random_expression(random, n, depth - 1, device);
  if (random() % 4 == 0) return {~a.pattern, ~a.mask};
  const Expected b = random_expression(random, n, depth - 1, device);
  if (random() % 2 == 0) return {a.pattern & b.pattern, a.mask & b.mask};
  return {a.pattern | b.pattern, a.mask | b.mask};
}

Expected random_pattern(std::mt19937& random, int trial, Device device) {
  const int64_t n = 1 + static_cast<int64_t>(random() % kLongest);
  Expected whole = random_expression(random, n, trial % 4, device);
  if (trial % 3 > 0 && trial % 5 > 0) return whole;
  const int64_t count = 1 + static_cast<int64_t>(random() % n);
  if (trial % 5 > 0) return {whole.pattern.last_queries(count), whole.mask.slice(-2, n - count, n)};

  const Tensor lengths = (Tensor::rand({2, 1}) * (n + 1)).to(DType::i64);
  const Tensor ends = lengths.reshape({2, 1, 1, 1});
  const Tensor rows = query_index(count) + ends - count;
  const int64_t heads = whole.mask.dim() > 2 ? whole.mask.size(-3) : 1;
  const Tensor mask =
      gather(whole.mask.expand({2, heads, n, n}), 2, maximum(rows, 0).expand({2, heads, count, n}));
  return {whole.pattern.last_queries_at(count, lengths.to(device)),
          mask & (rows >= 0) & (key_index(n) < ends)};
}

Tensor padded_mask(const Tensor& mask) {
  const Tensor stacked = mask.reshape({-1, mask.size(-2), mask.size(-1)});
  Tensor padded = Tensor::zeros({stacked.size(0), kLongest, kLongest}, DType::boolean);
  padded.slice(1, 0, mask.size(-2)).slice(2, 0, mask.size(-1)).copy_(stacked);
  return padded;
}

void check_plans(const Tensor& mask, int trial,
                 const std::function<TilePlan(PlanRows, TileShape)>& plan) {
  const Tensor padded = padded_mask(mask);
  const TileShape shape = std::vector<TileShape>{{128, 64}, {16, 16}, {8, 64}, {64, 128},
                                                 {32, 32},  {1, 32},  {64, 64}}[trial % 7];
  const auto shown_by = [&](PlanRows rows) {
    return expand_plan(plan(rows, shape), shape, padded.size(0), kLongest);
  };
  CHECK(same(shown_by(PlanRows::queries), padded));
  CHECK(same(shown_by(PlanRows::keys).transpose(1, 2), padded));
}

}  // namespace blksprs::testing

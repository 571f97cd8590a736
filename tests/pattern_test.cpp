#include <random>

#include "core/cache.hpp"
#include "core/tile_plan.hpp"
#include "support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// The coordinates of each pair, to broadcast against each other.
Tensor query_index(int64_t length) { return Tensor::arange(length, DType::i64).unsqueeze(1); }
Tensor key_index(int64_t length) { return Tensor::arange(length, DType::i64); }

/// A pattern beside the mask that it should have, worked out with dense ops.
struct Expected {
  Pattern pattern;
  Tensor mask;
};

Expected random_term(std::mt19937& random, int64_t n) {
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  const Tensor i = query_index(n);
  const Tensor j = key_index(n);
  const int64_t a = up_to(n);
  const int64_t b = up_to(n);
  switch (up_to(6)) {
    case 0: return {Pattern::band(n, a, b), (j >= i - a) & (j <= i + b)};
    case 1: {
      const Tensor flags = Tensor::rand({2, 1, n}) < 0.02;
      return {Pattern::global(flags), flags.unsqueeze(-1) | flags.unsqueeze(-2)};
    }
    case 2: {
      const Tensor ids =
          (sin(Tensor::arange(2 * n) / (1 + a)) * 2.5).to(DType::i32).reshape({2, 1, n});
      return {Pattern::segments(ids),
              (ids.unsqueeze(-1) == ids.unsqueeze(-2)) & (ids.unsqueeze(-1) >= 0)};
    }
    case 3: return {Pattern::documents({a, 0, n - a}), (i < a) == (j < a)};
    case 4: {
      const Tensor lengths = Tensor::from_vector(std::vector{a, b}, {2, 1}, DType::i64);
      return {Pattern::padded(lengths, n), maximum(i, j) < lengths.reshape({2, 1, 1, 1})};
    }
    case 5: {
      const Layout layout = random_layout({1, 2, n, n}, 1 << up_to(8), 0.6);
      return {layout, stored_elements(layout)};
    }
    default: {
      const Tensor mask = (Tensor::rand({n, n}) < 0.9) | (j < a);
      return {Pattern::from_mask(mask), mask};
    }
  }
}

Expected random_expression(std::mt19937& random, int64_t n, int depth) {
  if (depth == 0) return random_term(random, n);
  const Expected a = random_expression(random, n, depth - 1);
  if (random() % 4 == 0) return {~a.pattern, ~a.mask};
  const Expected b = random_expression(random, n, depth - 1);
  if (random() % 2 == 0) return {a.pattern & b.pattern, a.mask & b.mask};
  return {a.pattern | b.pattern, a.mask | b.mask};
}

/// The pairs that a plan shows, [batch, rows, cols] padded to whole tiles.
Tensor expand_plan(const TilePlan& plan, TileShape shape, int64_t batch, int64_t side) {
  Tensor shown = Tensor::zeros({batch, side, side}, DType::boolean);
  const auto* rows = static_cast<const PlannedRow*>(plan.rows.data<void>());
  const auto* tiles = static_cast<const PlannedTile*>(plan.tiles.data<void>());
  const auto* masks = static_cast<const uint64_t*>(plan.masks.data<void>());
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

bool same(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && sum(a != b).item<int>() == 0;
}

}  // namespace

TEST_CASE("bands show exactly their pairs") {
  const Tensor distance = query_index(100) - key_index(100);
  for (int width = 1; width <= 70; ++width) {
    CHECK(same(Pattern::window(100, width).mask(), (distance >= 0) & (distance < width)));
  }
  CHECK(same(Pattern::window(100, INT64_MAX).mask(), distance >= 0));
  CHECK(same(Pattern::band(100, INT64_MAX, INT64_MAX).mask(), Pattern::full(100, 100).mask()));
  CHECK(numbers_of(Pattern::causal(2, 3).mask()) == Numbers{1, 1, 0, 1, 1, 1});
  CHECK(numbers_of(Pattern::causal(3, 2).mask()) == Numbers{0, 0, 1, 0, 1, 1});
  CHECK(numbers_of(Pattern::padded(integers({1}), integers({2}), 2, 3).mask()) ==
        Numbers{1, 1, 0, 0, 0, 0});
}

TEST_CASE("random patterns have the right mask, layout and tile plans") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 120; ++trial) {
    INFO("trial ", trial);
    const int64_t n = 1 + static_cast<int64_t>(random() % 256);
    const Expected expected = random_expression(random, n, trial % 4);
    const Pattern& pattern = expected.pattern;
    const Tensor& mask = expected.mask;
    REQUIRE(same(pattern.mask(), mask));

    const int64_t batch = mask.numel() / (n * n);
    const Tensor padded = Tensor::zeros({batch, 256, 256}, DType::boolean);
    padded.slice(1, 0, n).slice(2, 0, n).copy_(mask.reshape({batch, n, n}));
    const TileShape shape =
        std::vector<TileShape>{{128, 64}, {16, 16}, {8, 64}, {64, 128}, {32, 32}}[trial % 5];
    const auto shown_by = [&](PlanRows rows) {
      return expand_plan(tile_plan(pattern, rows, shape, Device::cpu()), shape, batch, 256);
    };
    CHECK(same(shown_by(PlanRows::queries), padded));
    CHECK(same(shown_by(PlanRows::keys).transpose(1, 2), padded));

    const int size = 1 << (trial % 9);
    const int64_t side = (n + size - 1) / size;
    const Tensor blocks =
        amax(amax(padded.reshape({batch, 256 / size, size, 256 / size, size}), 4), 2);
    CHECK(same(pattern.layout(size).grid().reshape({batch, side, side}),
               blocks.slice(1, 0, side).slice(2, 0, side)));
  }
}

TEST_CASE("a sequence pattern leaves out the heads axis") {
  const Pattern padded = Pattern::padded(integers({1, 4}), 4);
  const Layout per_head = random_layout({1, 3, 4, 4}, 2, 0.5);
  CHECK(same((padded & per_head).mask(), padded.mask().unsqueeze(1) & Pattern(per_head).mask()));
  CHECK((~padded | Pattern::causal(4)).shape() == Shape{2, 4, 4});
  CHECK_ERROR("same lengths and batch axes", Pattern(Layout::full({2, 4, 4}, 2)) & per_head);
}

TEST_CASE("a long window's plan is small, shares its masks and is built once") {
  const auto plan = [] {
    const Pattern pattern = Pattern::window(1 << 18, 512) & Pattern::causal(1 << 18);
    return tile_plan(pattern, PlanRows::queries, {128, 64}, Device::cpu());
  };
  CHECK(plan().tiles.numel() == 2048 * 10 - 20);
  CHECK(plan().masks.numel() == 4 * 128);
  CHECK(plan().tiles.data<void>() == plan().tiles.data<void>());
}

TEST_CASE("a cache is bounded, but keeps the large values that are used in turn") {
  struct Large {
    static size_t bytes() { return size_t{1} << 30; }
  };
  Cache<Large> cache;
  int built = 0;
  const auto use = [&](int64_t key) {
    cache.get({key}, [&] {
      ++built;
      return Large();
    });
  };
  for (int step = 0; step < 20; ++step) use(step % 4);
  CHECK(built == 4);
  for (int key = 4; key < 20; ++key) use(key);
  use(0);
  CHECK(built == 21);
}

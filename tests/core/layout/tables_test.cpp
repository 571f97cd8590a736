// The tables that are built for kernels, and the caches that must tell them apart.
#include "core/kernels/backend.hpp"
#include "core/kernels/sparse/layouts.hpp"
#include "core/layout/rearrangement.hpp"
#include "core/pattern/plan_capacity.hpp"
#include "core/runtime/cache.hpp"
#include "support/random_patterns.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

void check_plan(const Pattern& pattern, int shape_number) {
  check_plans(pattern.mask(), shape_number, [&](PlanRows rows, TileShape shape) {
    return tile_plan(pattern, rows, shape, Device::cpu());
  });
}

}  // namespace

TEST_CASE("one pattern has a plan for each shape of tile") {
  const Pattern pattern = Pattern::window(200, 70);
  for (int shape_number = 0; shape_number < 7; ++shape_number) check_plan(pattern, shape_number);
  const auto tiles = [&](TileShape shape) {
    return tile_plan(pattern, PlanRows::queries, shape, Device::cpu()).tiles.numel();
  };
  CHECK(tiles({16, 16}) > tiles({16, 64}));
  CHECK(tiles({16, 64}) > tiles({64, 64}));
}

TEST_CASE("patterns that differ in one number have their own plans") {
  const Pattern causal = Pattern::causal(90);
  for (const Pattern& pattern :
       {Pattern::dilated_window(90, 7, 1), Pattern::dilated_window(90, 4, 2),
        Pattern::dilated_window(90, 3, 3), causal.last_queries(1), causal.last_queries(20),
        Pattern::prefix(90, 3), Pattern::prefix(90, 4)}) {
    check_plan(pattern, 1);
  }
}

TEST_CASE("a plan is within the bounds by which the GPU would size it") {
  std::mt19937 random(2);
  const auto check_bounds = [](const Pattern& pattern, TileShape shape) {
    PlanCapacity found{0, 0};
    for_each_tile(pattern, shape, [&](const Block&, std::span<const uint64_t> mask) {
      found = {found.tiles + 1, found.partial + (mask.empty() ? 0 : 1)};
    });
    CHECK(found.tiles <= plan_capacity(pattern, shape).tiles);
    CHECK(found.partial <= plan_capacity(pattern, shape).partial);
  };
  for (int trial = 0; trial < 140; ++trial)
    check_bounds(random_pattern(random, trial, Device::cpu()).pattern, {16 << trial % 3, 32});
  check_bounds(Layout::full({5, 70, 70}, 32), {32, 32});
  // In a short pattern, the tiles that its corners cut off hide a bound that is too low.
  for (const TileShape shape : {TileShape{32, 32}, {16, 64}, {128, 32}}) {
    for (const int64_t reach : {0, 1, 31, 32, 33, 200}) {
      const Pattern band = Pattern::band(4096, reach, 2 * reach);
      for (const Pattern& pattern : {band, ~band, band | Pattern::dilated_band(4096, 3, 2, 301)})
        check_bounds(pattern, shape);
    }
  }
}

GPU_TEST("a layout's index and that of its transpose are the CPU's, at any size") {
  // Grids of 2^n + 1 places need one more bit to sort than those of 2^n.
  for (const BlockGrid grid :
       {BlockGrid{1, 1, 1}, {1, 3, 11}, {2, 16, 32}, {5, 5, 41}, {3, 900, 70}}) {
    for (const double density : {0.0, 0.02, 0.5, 1.0}) {
      const Tensor flags =
          Tensor::rand({grid.batch_count * grid.block_rows * grid.block_cols}) < density;
      for (const auto build : {&LayoutKernels::index, &LayoutKernels::transposed_index}) {
        const auto tables_on = [&](Device device) {
          const LayoutKernels& kernels = backend(device).layouts;
          const BlockIndex index = (kernels.*build)(grid, kernels.true_positions(flags.to(device)));
          return std::array{index.offsets, index.batches, index.rows, index.columns,
                            index.positions};
        };
        const auto expected = tables_on(Device::cpu());
        const auto found = tables_on(Device::cuda());
        for (size_t n = 0; n < found.size(); ++n) {
          INFO("table ", n, " of ", flags.numel(), " places at density ", density);
          CHECK(same(found[n].to(Device::cpu()), expected[n]));
        }
      }
    }
  }
}

TEST_CASE("one pattern has masks for each layout") {
  const Pattern causal = Pattern::causal(8);
  const auto masks_for = [&](const std::vector<Block>& blocks) {
    return numbers_of(
        block_masks(causal, Layout::from_blocks({8, 8}, 4, blocks), Device::cpu()).indices);
  };
  CHECK(masks_for({{0, 0}, {1, 0}}) == Numbers{0, PlannedTile::kFull});
  CHECK(masks_for({{1, 0}, {1, 1}}) == Numbers{PlannedTile::kFull, 0});
}

TEST_CASE("a mask hides the right pairs in blocks wider than a word") {
  const Pattern window = Pattern::window(200, 90);
  for (const int size : {128, 256})
    CHECK(same(to_dense(hidden_mask(window, Layout::full({200, 200}, size))), ~window.mask()));
}

TEST_CASE("a table of pieces says how they are aligned, and whether they fill their target") {
  const auto table_for = [](int64_t from_col, int64_t to_col, int64_t width) {
    const Layout block = Layout::full({8, 8}, 8);
    const auto place = [&](const Rectangle&, const Send& send) {
      send({{0, 0, from_col}, 8, width}, {0, 0, to_col});
    };
    return Rearrangement::plan("test", Rearrangement::Move::split, block, {{8, 8}, 8},
                               Rearrangement::Sums::never, place)
        .table(Device::cpu());
  };
  CHECK(table_for(2, 4, 4).column_grain == 2);
  CHECK(table_for(4, 2, 4).column_grain == 2);
  CHECK(table_for(0, 4, 1).column_grain == 1);
  CHECK(table_for(0, 0, 8).column_grain == 8);
  CHECK(table_for(0, 0, 8).fills_target);
  CHECK(!table_for(0, 0, 7).fills_target);
}

TEST_CASE("what is derived from one layout is remembered for each argument") {
  const Layout top = Layout::from_blocks({8, 8}, 4, {{0, 0}});
  const BlksprsTensor x = BlksprsTensor::ones(top);
  const Tensor weight = Tensor::ones({4, 8});
  CHECK(linear(x, weight).layout().block_count() == 1);
  CHECK(linear(x, weight, Tensor::ones({4})).layout().block_count() == 2);
  for (const Shape& shape : {Shape{2, 3, 8, 8}, Shape{3, 2, 8, 8}, Shape{6, 8, 8}})
    CHECK(to_sparse(Tensor::ones(shape), top).shape() == shape);
  for (const Block block : {Block(0, 1), Block(1, 1)}) {
    const Layout target = Layout::from_blocks({8, 16}, 4, {block});
    CHECK(repeat(x, {1, 2}, target).layout() == target);
  }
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

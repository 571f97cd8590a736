#include <sstream>

#include "core/pattern/plan_capacity.hpp"
#include "support/files.hpp"
#include "support/random_patterns.hpp"

using namespace blksprs;
using namespace blksprs::testing;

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
  for (int trial = 0; trial < 140; ++trial) {
    INFO("trial ", trial);
    const Expected expected = random_pattern(random, trial, Device::cpu());
    const Pattern& pattern = expected.pattern;
    REQUIRE(same(pattern.mask(), expected.mask));
    check_plans(expected.mask, trial, [&](PlanRows rows, TileShape shape) {
      return tile_plan(pattern, rows, shape, Device::cpu());
    });

    const int size = 1 << (trial % 9);
    const int64_t side = kLongest / size;
    const Tensor blocks =
        amax(amax(padded_mask(expected.mask).reshape({-1, side, size, side, size}), 4), 2);
    const Tensor grid = pattern.layout(size).grid();
    CHECK(same(grid.reshape({-1, grid.size(-2), grid.size(-1)}),
               blocks.slice(1, 0, grid.size(-2)).slice(2, 0, grid.size(-1))));
  }
}

TEST_CASE("dilated windows, prefixes and last queries show exactly their pairs") {
  CHECK(numbers_of(Pattern::dilated_window(8, 3, 2).mask()[7]) == Numbers{0, 0, 0, 1, 0, 1, 0, 1});
  CHECK(numbers_of(Pattern::dilated_band(8, 1, 2, 3).mask()[3]) == Numbers{1, 0, 0, 1, 0, 0, 1, 0});
  CHECK(
      same(Pattern::dilated_window(9, INT64_MAX, INT64_MAX).mask(), Pattern::window(9, 1).mask()));
  CHECK(numbers_of((Pattern::prefix(3, 2) | Pattern::causal(3)).mask()) ==
        Numbers{1, 1, 0, 1, 1, 0, 1, 1, 1});
  CHECK(same(Pattern::prefix(3, 7).mask(), Pattern::full(3, 3).mask()));
  CHECK(same(Pattern::causal(9).last_queries(4).mask(), Pattern::causal(4, 9).mask()));
  CHECK_ERROR("dilation", Pattern::dilated_window(8, 2, 0));
  CHECK_ERROR("before and after of 0 or more", Pattern::dilated_band(8, -1, 0, 2));
  CHECK_ERROR("count of 0 or more", Pattern::prefix(8, -1));
  CHECK_ERROR("lengths from 0 to 8, got 9", Pattern::prefix(8, integers({9})));
  CHECK_ERROR("count from 0 to 8, got 9", Pattern::causal(8).last_queries(9));
}

TEST_CASE("random blocks depend on the seed alone, and favour no column") {
  const Tensor grid = Layout::random({4, 4000, 40}, 3, 4, 7).grid();
  CHECK(same(sum(grid, -1), Tensor::full({4, 1000}, 3, DType::i64)));
  CHECK(max(abs(sum(grid.flatten(0, 1), 0) - 1200)).item<int>() < 120);
  CHECK_FALSE(same(grid[0], grid[1]));
  manual_seed(2);
  CHECK(same(Layout::random({4000, 40}, 3, 4, 7).grid(), grid[0]));
  CHECK_FALSE(same(Layout::random({4000, 40}, 3, 4, 8).grid(), grid[0]));
  CHECK(same(Pattern::random_blocks(10, 9, 4, 1).mask(), Pattern::full(10, 10).mask()));
  CHECK_ERROR("0 or more blocks", Pattern::random_blocks(8, -1, 4, 1));
}

TEST_CASE("the room for a plan of documents holds every partial tile") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> lengths(1 + random() % 40);
    for (int64_t& length : lengths) length = static_cast<int64_t>(1 + random() % (50 + 5 * trial));
    const TileShape shape =
        std::array<TileShape, 4>{{{16, 16}, {128, 32}, {16, 64}, {1, 32}}}[trial % 4];
    const Pattern pattern = Pattern::documents(lengths);
    int64_t partial = 0;
    for_each_tile(pattern, shape,
                  [&](const Block&, auto mask) { partial += mask.empty() ? 0 : 1; });
    CHECK(partial <= plan_capacity(pattern, shape).partial);
  }
}

TEST_CASE("BigBird over a million tokens is lowered without visiting every pair") {
  constexpr int64_t kLength = 1 << 20;
  const Pattern pattern = Pattern::band(kLength, 256, 256) | Pattern::prefix(kLength, 256) |
                          Pattern::random_blocks(kLength, 3, 256, 1) |
                          Pattern::dilated_window(kLength, 2, 4096);
  const Pattern tail = pattern.last_queries(1 << 16);
  CHECK(tail.layout(256).block_count() == doctest::Approx(256 * 8).epsilon(0.01));
  CHECK(planned_tile_estimate(pattern, PlanRows::queries, {256, 256}) ==
        doctest::Approx(4096 * 8).epsilon(0.01));
}

TEST_CASE("patterns and layouts are saved as SVG, whole or not at all") {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder / "taken");
  const auto saved = [&](const auto& drawn) {
    save_svg(folder / "picture.svg", drawn);
    return contents_of(folder / "picture.svg");
  };
  const std::string causal = saved(Pattern::causal(2, 3));
  CHECK(causal.starts_with("<svg "));
  CHECK(causal.ends_with(R"(<rect x="0" y="0" width="2" height="1" opacity="1.00"/>
<rect x="0" y="1" width="3" height="1" opacity="1.00"/>
</svg>
)"));
  CHECK(
      saved(Layout::from_blocks({8, 8}, 4, {{1, 0}})).find(R"(x="0" y="4" width="4" height="4")") !=
      std::string::npos);
  CHECK(saved(Pattern::causal(1024)).find(R"(width="4" height="4" opacity="0.62")") !=
        std::string::npos);
  CHECK(saved(Pattern::full(0, 0)).ends_with("</svg>\n"));
  CHECK_ERROR("cannot write", save_svg(folder / "absent/picture.svg", Pattern::causal(2)));
  CHECK_ERROR("cannot write", save_svg(folder / "taken", Pattern::causal(2)));
  CHECK_ERROR("pattern is undefined", save_svg(folder / "picture.svg", Pattern()));
  CHECK(folder.file_count() == 2);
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

TEST_CASE(
    "at length: a pattern with countless runs of keys is drawn from a sample, like a small one") {
  const auto picture = [](int64_t length) {
    std::ostringstream out;
    out << Pattern::dilated_window(length, length / 4, 2);
    return out.str().substr(out.str().find('\n'));
  };
  CHECK(picture(1 << 20) == picture(1 << 10));
}

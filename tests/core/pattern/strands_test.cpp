// Dilated patterns, cut into strands.
#include "core/pattern/strands.hpp"

#include <random>

#include "core/tensor/copy.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// The pairs that the bundles show, [2, 1, queries, keys]. Each query is counted in `visits`.
Tensor shown_by(const std::vector<Bundle>& bundles, const Shape& shape, const Tensor& visits) {
  Tensor shown = Tensor::zeros(shape, DType::boolean);
  for (const auto& [queries, keys, pattern] : bundles) {
    const Tensor mask = pattern.mask().expand({queries.count, 2, 1, queries.length, keys.length});
    for (int64_t n = 0; n < queries.count; ++n)
      copy_into(keys.view(queries.view(shown, 2)[n], 3)[n], mask[n]);
    copy_into(queries.view(visits, 0), queries.view(visits, 0) + 1);
  }
  return shown;
}

}  // namespace

TEST_CASE("the strands of a dilated pattern show its pairs, and hold each query once") {
  std::mt19937 random(1);
  const auto between = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  };
  int cut = 0;
  for (int trial = 0; trial < 48; ++trial) {
    INFO("trial ", trial);
    const int64_t n = between(700, 1000);
    const int64_t step = between(3, 7);
    const int64_t queries = trial % 3 == 0 ? n : trial % 3 == 1 ? between(300, n) : between(1, 2);
    const int64_t first = between(0, n);
    const Pattern dilated = Pattern::dilated_band(n, between(100, 300), between(0, 100), step);
    const Tensor lengths = Tensor::from_vector(std::vector{n - 9, n - 40}, {2}, DType::i64);
    const std::array patterns{
        dilated.last_queries(queries),
        dilated.last_queries(queries) & Pattern::causal(queries, n),
        (dilated & Pattern::padded(lengths, n) & ~Pattern::band(n, 7, 9)).last_queries(queries),
        (dilated & (Pattern::prefix(n, first) | Pattern::causal(n))).last_queries(queries),
        (dilated | Pattern::dilated_window(n, 500, 2 * step)).last_queries(queries),
        dilated.last_queries(queries) &
            Pattern::padded(lengths * 0 + queries, lengths, queries, n)};
    const Pattern& pattern = patterns.at(trial / 3 % patterns.size());
    const std::vector<Bundle> bundles = bundles_of(pattern, 2);
    if (bundles.empty()) continue;
    ++cut;
    const Shape shape{2, 1, queries, n};
    const Tensor visits = Tensor::zeros({queries});
    const Tensor mask = pattern.mask();
    CHECK(same(shown_by(bundles, shape, visits),
               (mask.dim() == 3 ? mask.unsqueeze(1) : mask).expand(shape)));
    CHECK(same(visits, Tensor::ones({queries})));
  }
  CHECK(cut > 35);
}

TEST_CASE("a pattern is not cut into strands that see each other, or that gain nothing") {
  const Pattern dilated = Pattern::dilated_window(4096, 64, 64);
  CHECK(bundles_of(dilated, 0).size() == 1);
  CHECK(bundles_of(dilated | Pattern::window(4096, 8), 0).empty());
  CHECK(bundles_of(~dilated, 0).empty());
  CHECK(bundles_of(dilated & Pattern::random_blocks(4096, 30, 64, 1), 0).empty());
  CHECK(bundles_of(Pattern::dilated_window(4096, 2, 2048), 0).empty());
}

#include "support/pages.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// Adds tokens with these values to the only sequence, and gives the mean of those that it holds.
double mean_after(nn::PagedCache& cache, const Tensor& numbers) {
  const KeyPages pages = cache.pages(0);
  const Tensor v = numbers.to(pages.keys().device()).reshape({1, 1, -1, 1}).expand({1, 1, -1, 8});
  cache.extend(numbers.numel());
  pages.write(v, v);
  const Tensor q = Tensor::zeros({1, 1, 1, 8}, pages.keys().options());
  return mean(attention(q, pages, Pattern::full(1, cache.options().longest))).item<double>();
}

}  // namespace

DEVICE_TEST("a paged cache takes new pages, and is unchanged when none is left") {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Enabled poison(set_nan_fill);
    nn::PagedCache cache(
        {.head_size = 8, .longest = 64, .pages = 3, .dtype = dtype, .device = device});
    CHECK(cache.join() == 0);
    CHECK(mean_after(cache, Tensor::arange(31) + 1) == doctest::Approx(16));
    CHECK(mean_after(cache, values({32})) == doctest::Approx(16.5));
    CHECK(cache.free_pages() == 1);
    CHECK(mean_after(cache, values({33})) == doctest::Approx(17));
    CHECK_ERROR("1 more pages, but only 0 of 3 are free", cache.extend(16));
    CHECK_ERROR("would pass the longest, 64", cache.extend(0, INT64_MAX));
    CHECK_ERROR("all 1 rows are taken", cache.join());
    CHECK((cache.length(0) == 33 && cache.lengths().item<int>() == 33));
    CHECK(mean_after(cache, values({34})) == doctest::Approx(17.5));
    cache.leave(0);
    CHECK((cache.free_pages() == 3 && cache.lengths().item<int>() == 0));
    CHECK_ERROR("no sequence has joined in row 0", cache.extend(0, 1));
  }
  CHECK_ERROR("page_size from 1", nn::PagedCache({.page_size = 0}));
}

DEVICE_TEST("under a window, a thousand steps stay within a few pages") {
  constexpr int64_t kSteps = 1000;
  nn::PagedCache cache({.head_size = 8,
                        .longest = kSteps,
                        .pages = 3,
                        .window = 16,
                        .first = 4,
                        .dtype = DType::f16,
                        .device = device});
  const Pattern visible =
      Pattern::window(kSteps, 16) | (Pattern::prefix(kSteps, 4) & Pattern::causal(kSteps));
  const Tensor x = Tensor::randn({1, 1, kSteps, 8}, {DType::f16, device});
  CapturedStep step(
      [&](const std::vector<Tensor>& token) {
        cache.pages(0).write(token[0], token[0]);
        return attention(token[0], cache.pages(0), visible.last_queries_at(1, cache.lengths()));
      },
      device);
  cache.join();
  std::vector<Tensor> results;
  for (int64_t n = 0; n < kSteps; ++n) {
    cache.extend(1);
    results.push_back(step({x.slice(2, n, n + 1)}));
  }
  check_close(cat(results, 2), attention(x, x, x, visible), tolerance_of(DType::f16));
}

DEVICE_TEST("sequences that join and leave a captured step each decode as if alone") {
  constexpr int64_t kLongest = 90;
  const NoGrad no_grad;
  const auto pattern = [](int64_t length) { return Pattern::window(length, 50); };
  const AttentionOptions options{.alibi_slopes = alibi_slopes(4, device)};
  // Rounding may change a choice of blocks, so those are tried in f32.
  for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 2e-5), {DType::f16, 1e-2}}) {
    const nn::Placement placement({device, dtype});
    nn::DecoderBlock block(
        32, 4, 48, {.attention = {.kv_heads = 2, .rotary = RotaryOptions(), .head_size = 16}});
    if (dtype == DType::f32) {
      block.attention.select = [](const Tensor& q, const Tensor& k, const Tensor& lengths) {
        return moba_pattern(q, k, 8, 3, lengths);
      };
    }
    nn::PagedCache cache({.kv_heads = 2,
                          .head_size = 16,
                          .sequences = 3,
                          .longest = kLongest,
                          .page_size = 8,
                          .window = dtype == DType::f32 ? kLongest : 50,
                          .dtype = dtype,
                          .device = device});
    CapturedStep step(
        [&](const std::vector<Tensor>& x) {
          return block(x[0], pattern(kLongest).last_queries_at(1, cache.lengths()), cache.pages(0),
                       options);
        },
        device);

    std::array<Tensor, 3> texts;
    std::array<Tensor, 3> expected;
    const auto join = [&](int64_t prompt) {
      const int64_t row = cache.join();
      texts.at(row) = Tensor::randn({1, kLongest, 32}, {dtype, device});
      expected.at(row) = block(texts.at(row), pattern(kLongest), options);
      cache.extend(row, prompt);
      check_close(
          block(texts.at(row).slice(1, 0, prompt), pattern(prompt), cache.pages(0, row), options),
          expected.at(row).slice(1, 0, prompt), tolerance);
    };
    const auto take_steps = [&](const std::vector<int64_t>& rows) {
      for (int count = 0; count < 10; ++count) {
        Tensor x = Tensor::zeros({3, 1, 32}, {dtype, device});
        for (const int64_t row : rows) x[row] = texts.at(row)[0][cache.length(row)];
        cache.extend(1);
        const Tensor y = step({x});
        for (const int64_t row : rows)
          check_close(y[row][0], expected.at(row)[0][cache.length(row) - 1], tolerance);
      }
    };
    join(61);
    join(3);
    take_steps({0, 1});
    join(20);
    cache.leave(0);
    take_steps({1, 2});
    join(55);
    take_steps({0, 1, 2});
  }
}

DEVICE_TEST("in brief: pages hide what is absent, and a selection and NaN beside it") {
  const NoGrad no_grad;
  const Options options{DType::bf16, device};
  const Tensor q = Tensor::randn({2, 4, 2, 64}, options);
  const Tensor k = Tensor::randn({2, 2, 100, 64}, options);
  const Tensor lengths = integers({100, 71}).to(device);
  const Tensor blocks = (Tensor::rand({2, 4, 2, 6}, device) * 9 + 1).to(DType::i32);
  const Pattern chosen = Pattern::selected(blocks, 10, 100);
  Tensor v = k.clone();
  v.slice(2, 0, 10) = NAN;
  const KeyPages pages = in_pages(k, v, 16, lengths);
  pages.table().select(1, 2) = -1;
  const Tensor key = Tensor::arange(100, device);
  const Tensor present = ((key < 32) | (key >= 48)) & (key < lengths.reshape({2, 1, 1, 1}));
  check_close(attention(q, pages, chosen),
              attention(q, k, k, chosen & Pattern::from_mask(present.expand({2, 1, 2, 100}))),
              tolerance_of(DType::bf16));
  check_close(pages.gather_keys(100), where(present.transpose(2, 3), k, 0));
  pages.write(q.slice(1, 0, 2), q.slice(1, 2, 4));
  check_close(pages.gather_values(100)[1].slice(1, 69, 71), q[1].slice(0, 2, 4));
}

DEVICE_TEST("bad pages and lengths are errors") {
  const NoGrad no_grad;
  const Tensor x = Tensor::randn({1, 1, 5, 8}, {DType::f16, device});
  const KeyPages pages = in_pages(x, x, 2);
  const Pattern causal = Pattern::causal(5);
  CHECK_ERROR("table to be i32", KeyPages(x, x, x, x));
  CHECK_ERROR("q to be [1, heads, queries, d]", attention(x[0], pages, causal));
  CHECK_ERROR("v of shape", pages.write(x, x.slice(2, 0, 1)));
  CHECK_ERROR("last_queries", causal.last_queries_at(1, pages.lengths() + 1).mask());
  CHECK_ERROR("already",
              causal.last_queries_at(5, pages.lengths()).last_queries_at(1, pages.lengths()));
  pages.table()[0][1] = 3;
  CHECK_ERROR("KeyPages", numbers_of(attention(x, pages, causal)));
  CHECK_ERROR("KeyPages", (pages.write(x, x), synchronize(device)));
  CHECK_ERROR("3", numbers_of(pages.gather_keys(5)));
}

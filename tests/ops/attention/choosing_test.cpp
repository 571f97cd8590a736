// `choose_blocks` and MoBA. Inputs are small integers, so that ties are common and exact.
#include "support/selections.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Tensor whole(const Shape& shape) { return Tensor::randn(shape).to(DType::i32).to(DType::f64); }

/// Checks the blocks, their order, and that only -1 follows them.
void check_chosen(const Tensor& chosen, const Tensor& scores) {
  const int64_t count = chosen.size(-1);
  const int64_t blocks = scores.size(-1);
  const Tensor places = where(highest(scores, count), Tensor::arange(blocks, DType::i64), blocks);
  const Tensor all = cat({places, Tensor::full(chosen.shape(), blocks, DType::i64)}, -1);
  const Tensor expected = topk(all, count, -1, false).values;
  CHECK(chosen.dtype() == DType::i32);
  CHECK(same(chosen.to(Device::cpu()), where(expected == blocks, -1, expected)));
}

Tensor products(const Tensor& q, const Tensor& k) {
  return matmul(q, repeated_heads(k, q.size(-3)).transpose(-2, -1));
}

}  // namespace

DEVICE_TEST("choose_blocks takes the highest visible scores, and the first among equals") {
  const Pattern holes = Pattern::causal(70, 700) & ~Pattern::band(700, 500, 0).last_queries(70);
  for (const DType dtype : kFloatTypes) {
    for (const auto& [size, count] : {std::pair(3, 1), {64, 9}, {150, 800}}) {
      INFO(dtype, ", a size of ", size);
      const Tensor q = whole({2, 4, 70, size});
      const Tensor k = whole({2, 2, 700, size});
      const auto placed = [&](const Tensor& x) { return x.to(dtype).to(device); };
      for (const Pattern& pattern :
           {Pattern::causal(70, 700), holes | Pattern::window(700, 5).last_queries(70),
            Pattern::padded(integers({70, 0}), integers({3, 700}), 70, 700)}) {
        const Tensor mask =
            pattern.mask().dim() == 3 ? pattern.mask().unsqueeze(1) : pattern.mask();
        check_chosen(choose_blocks(placed(q), placed(k), pattern, count, {.scale = 1}),
                     where(mask, products(q, k), -INFINITY));
      }
    }
  }
}

DEVICE_TEST("choose_blocks ranks tokens by weighted ReLU products, as DeepSeek's indexer does") {
  const Tensor q = whole({1, 5, 66, 128});
  const Tensor k = whole({1, 1, 5000, 128});
  const Tensor weights = whole({5, 66});
  const Pattern causal = Pattern::causal(66, 5000);
  const Tensor sums = sum(relu(products(q, k)) * weights.unsqueeze(-1), 1, true);
  const Tensor table = weights.to(DType::f32).to(device);
  const ChoiceOptions options{
      .scale = 1,
      .score = [&](const auto& p) { return lookup(table, p.head, p.query) * relu(p.score); },
      .by_group = true};
  check_chosen(choose_blocks(q.to(DType::bf16).to(device), k.to(DType::bf16).to(device), causal,
                             2048, options),
               where(causal.mask(), sums, -INFINITY));
}

DEVICE_TEST(
    "choose_blocks adds overlapping rows up by blocks, and leaves out those it always takes") {
  constexpr int64_t kRows = 301;
  const Tensor q = whole({2, 130, 16});
  const Tensor k = whole({1, kRows, 16});
  const Pattern pattern = Pattern::window(kRows, 150).last_queries(130);
  const Tensor always =
      stack({Tensor::arange(130, DType::i64) - 40, Tensor::full({130}, 50, DType::i64)}, 1);
  for (const auto& [size, span] : {std::pair(4, 2), {1, 3}, {5, 1}}) {
    const int64_t blocks = (kRows + span - 2) / size + 1;
    const Tensor cells = Tensor::arange(kRows).unsqueeze(1) + Tensor::arange(span);
    const Tensor starts = Tensor::arange(blocks) * size;
    const Tensor overlaps =
        sum((cells.unsqueeze(-1) >= starts) & (cells.unsqueeze(-1) < starts + size), 1)
            .to(DType::f64);
    const Tensor sums = matmul(where(pattern.mask(), sum(products(q, k), 0, true), 0), overlaps);
    const Tensor is_open =
        (matmul(pattern.mask().to(DType::f64), overlaps) > 0) & ~selected_mask(always, 1, blocks);
    const Tensor chosen =
        choose_blocks(q.to(DType::bf16).to(device), k.to(DType::bf16).to(device), pattern, 8,
                      {.scale = 1,
                       .by_group = true,
                       .rows_per_block = size,
                       .span = span,
                       .always = always.to(device)});
    CHECK(same(chosen[0].slice(1, 0, 2).to(Device::cpu()), maximum(always, -1)));
    check_chosen(chosen.slice(2, 2, 8), where(is_open, sums, -INFINITY));
  }
}

DEVICE_TEST("choose_blocks tells keys in f32 apart that q's type would round together") {
  const Tensor q = Tensor::ones({1, 1}, {DType::bf16, device});
  const Tensor k = values({1, 1.0001, 0.9999}, {3, 1}).to(DType::f32).to(device);
  CHECK(choose_blocks(q, k, Pattern::full(1, 3), 1).item<int>() == 1);
}

DEVICE_TEST("choose_blocks ranks NaN highest, and never takes a hidden one") {
  const Tensor q = Tensor::ones({2, 1}, {DType::bf16, device});
  const Tensor k = values({1, INFINITY, -INFINITY, NAN}, {4, 1}).to(DType::bf16).to(device);
  CHECK(numbers_of(choose_blocks(q, k, Pattern::causal(2, 4), 1)) == Numbers{1, 3});
  CHECK(numbers_of(choose_blocks(q, k, Pattern::causal(2, 4), 3)) == Numbers{0, 1, -1, 0, 1, 3});
}

DEVICE_TEST("choose_blocks refuses bad arguments, and a bad lookup for a visible pair") {
  const Tensor x = Tensor::ones({2, 4, 8}, {DType::bf16, device});
  const Pattern causal = Pattern::causal(4);
  CHECK_ERROR("choose_blocks", choose_blocks(x, x, causal, -1));
  CHECK_ERROR("span", choose_blocks(x, x, causal, 1, {.span = 0}));
  CHECK_ERROR("always", choose_blocks(x, x, causal, 1,
                                      {.always = Tensor::zeros({4, 2}, {DType::i32, device})}));
  CHECK_ERROR("pattern", choose_blocks(x, x.slice(0, 0, 1),
                                       Pattern::from_mask(Tensor::ones({2, 4, 4}, DType::boolean)),
                                       1, {.by_group = true}));
  CHECK(choose_blocks(x, x, causal, 0).shape() == Shape{2, 4, 0});
  const Tensor table = Tensor::ones({4}, device);
  const ChoiceOptions options{
      .score = [&](const auto& p) { return lookup(table, p.query - p.key); }};
  CHECK(numbers_of(choose_blocks(x, x, causal, 1, options)) == Numbers(8, 0));
  CHECK_ERROR("lookup", numbers_of(choose_blocks(x, x, Pattern::full(4, 4), 1, options)));
}

DEVICE_TEST("MoBA sees its own block, and the first of equal earlier ones") {
  const Tensor zeros = Tensor::zeros({12, 1}, device);
  const Tensor v = Tensor::arange(12, device).unsqueeze(1) + 1;
  const auto means = [&](int64_t count) { return moba_attention(zeros, v, v, 4, count).flatten(); };
  check_close(means(1), values({1, 1.5, 2, 2.5, 5, 5.5, 6, 6.5, 9, 9.5, 10, 10.5}), 1e-6);
  check_close(means(2)[8], values({3.8}, {}), 1e-6);
  check_close(means(5), Tensor::arange(12, DType::f64) / 2 + 1, 1e-6);
  CHECK_ERROR("moba_attention", means(0));
  CHECK_ERROR("moba_attention", moba_attention(zeros, v, v, 0, 1));
}

DEVICE_TEST("MoBA has the pairs of its definition, for any number of queries") {
  for (const auto& [queries, keys, size] :
       {std::array{300, 300, 16}, {1, 300, 7}, {40, 300, 128}, {90, 50, 4}, {5, 5, 8}}) {
    const Tensor q = whole({2, 4, queries, 64});
    const Tensor k = whole({2, 2, keys, 64});
    const Tensor expected = moba_mask(q, k, size, 2);
    const Pattern got =
        moba_pattern(q.to(DType::bf16).to(device), k.to(DType::bf16).to(device), size, 2);
    CHECK(same(got.mask().expand(expected.shape()), expected));
  }
}

DEVICE_TEST("no result of MoBA depends on a later token") {
  const Tensor x = Tensor::randn({3, 2, 256, 64}, {DType::bf16, device});
  const Tensor changed = where(Tensor::arange(256, device).unsqueeze(1) < 191, x, x * -3);
  const auto earlier = [](const Tensor& y) {
    return moba_attention(y[0], y[1], y[2], 32, 3).slice(1, 0, 191);
  };
  CHECK(same(earlier(x), earlier(changed)));
}

DEVICE_TEST("a layer selects by its own q and k, also when it decodes") {
  nn::TransformerBlock block(8, 2);
  block.attention.select = [](const Tensor& q, const Tensor& k, const Tensor& lengths) {
    return moba_pattern(q, k, 4, 2, lengths);
  };
  nn::TransformerBlock dense(8, 2);
  Archive archive;
  block.save_to(archive);
  dense.load_from(archive);
  for (nn::Module* module : {&block, &dense}) module->to(device);
  const NoGrad no_grad;
  const Tensor x = Tensor::randn({2, 20, 8}, device);
  const Tensor all = block(x, Pattern::causal(20));
  const Tensor differences = abs(all - dense(x, Pattern::causal(20)));
  CHECK(max(differences.slice(1, 0, 8)).item<double>() < 1e-5);
  CHECK(max(differences).item<double>() > 1e-2);
  nn::KeyValueCache cache;
  block(x.slice(1, 0, 19), Pattern::causal(19), cache);
  check_close(block(x.slice(1, 19, 20), Pattern::causal(1, 20), cache), all.slice(1, 19, 20), 1e-5);
}

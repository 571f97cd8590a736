#include "core/pattern/excerpt.hpp"
#include "ranks.hpp"
#include "support/random_patterns.hpp"

namespace blksprs::testing {
namespace {

using namespace distributed;
using Attend = std::function<Tensor(const Tensor&, const SequenceDivision*)>;

double error_between(const Tensor& got, const Tensor& expected) {
  const Tensor exact = expected.detach().to(DType::f64);
  return sqrt(sum(pow(got.detach() - exact, 2)) / (sum(pow(exact, 2)) + 1e-30)).item<double>();
}

/// x has its tokens along the last axis but one, and so has the result. Every rank holds all of the
/// `shared` tensors, and gets a term of their gradients.
void check_divided(const DividedSequence& sequence, const Tensor& x, std::vector<Tensor> shared,
                   const Attend& attend) {
  shared.push_back(x);
  const Tensor expected = attend(x, nullptr);
  const Tensor dy = Tensor::randn(expected.shape(), expected.options());
  const Tensor own = attend(sequence.own_part(x, -2), &sequence);
  const double tolerance = tolerance_of(x.dtype());
  CHECK(error_between(sequence.whole(own.detach(), -2), expected) < tolerance);
  const std::vector<Tensor> grads = gradients(own, shared, sequence.own_part(dy, -2));
  const std::vector<Tensor> wanted = gradients(expected, shared, dy);
  for (size_t n = 0; n < grads.size(); ++n) {
    CAPTURE(n);
    CHECK(error_between(all_reduce(all_ranks(), grads[n]), wanted[n]) < tolerance);
  }
}

/// Of x [batch, 10, length, size]: six heads in two groups, with narrower values.
Attend grouped_heads(const Pattern& pattern, const AttentionOptions& options = {}) {
  return [=](const Tensor& x, const SequenceDivision* division) {
    const std::vector<Tensor> heads = split_with_sizes(x, {6, 2, 2}, 1);
    AttentionOptions own = options;
    own.division = division;
    return attention(heads[0], heads[1], heads[2].slice(3, 0, x.size(3) / 2), pattern, own);
  };
}

/// Small and exact on the CPU. On a GPU, long enough for whole tiles.
Tensor tokens_on(Device device) {
  return device.is_cpu() ? Tensor::randn({2, 10, 83, 4}, learning_on(device))
                         : Tensor::randn({2, 10, 1301, 64}, learning_on(device, DType::bf16));
}

}  // namespace

DEVICE_TEST("ranks: a divided sequence gives one process's attention under any static pattern") {
  const Tensor x = tokens_on(device);
  const int64_t n = x.size(2);
  const Pattern causal = Pattern::causal(n);
  const std::vector<Pattern> patterns{
      causal,
      Pattern::window(n, n / 9),
      Pattern::documents({n / 7, n / 2, 1, n - n / 7 - n / 2 - 1}) & causal,
      Pattern::padded(integers({5, 60}), n) & Pattern::dilated_band(n, 9, 4, 3),
      Pattern(random_layout({2, 6, n, n}, 16, 0.2)),
      Pattern::from_function({n, n}, [](const AttentionPair& p) { return p.query - p.key > 20; }),
      ~Pattern::full(n, n)};
  for (size_t which = 0; which < patterns.size(); ++which) {
    CAPTURE(which);
    // Few keys at once make a round for each other rank.
    const DividedSequence sequence(all_ranks(), patterns[which], {which % 2 == 0 ? 1 : 4 * n});
    check_divided(sequence, x, {}, grouped_heads(patterns[which]));
    if (which == 1) check_divided(sequence, x, {}, grouped_heads(causal));
  }
}

TEST_CASE("cpu: ranks: random patterns, dealt out by one and attended under another") {
  std::mt19937 random(1);
  int divided = 0;
  for (int trial = 0; trial < 40; ++trial) {
    CAPTURE(trial);
    const int64_t n = 4 + static_cast<int64_t>(random() % 150);
    const Pattern dealer = random_expression(random, n, 1, Device::cpu()).pattern;
    const Pattern pattern = random_expression(random, n, 2, Device::cpu()).pattern;
    if (!is_static(pattern)) continue;
    ++divided;
    check_divided(DividedSequence(all_ranks(), dealer, {1 + trial}),
                  Tensor::randn({2, 2, n, 3}, learning_on(Device::cpu())), {},
                  [&](const Tensor& x, const SequenceDivision* division) {
                    return attention(x, sin(x), x * x, pattern, {.division = division});
                  });
  }
  CHECK(divided > 20);
}

DEVICE_TEST("ranks: a divided sequence takes every option, by tokens and by heads") {
  const Tensor x = tokens_on(device);
  const int64_t n = x.size(2);
  const Options learns = learning_on(device, device.is_cpu() ? DType::f64 : DType::f32);
  const Tensor gate = Tensor::randn({6, n}, learns);
  const Tensor bias = Tensor::randn({n, n}, learns);
  const Tensor sinks = Tensor::randn({6}, learns);
  const Tensor slopes = (alibi_slopes(6, x.device()) / 8).to(learns.dtype).set_requires_grad();
  const Tensor table = (Tensor::randn({6, 9, x.size(3)}, x.options()) / 8).set_requires_grad();
  const Tensor places = Tensor::arange(n, {DType::i64, x.device()});
  const auto gated = [&](const AttentionPair& p) {
    return p.score * sigmoid(lookup(gate, p.head, p.key) + 0.01 * p.position);
  };
  const Pattern causal = Pattern::causal(n);
  const Tensor blocks = (Tensor::rand({n, 3}, x.device()) * (n / 16)).to(DType::i32);
  for (const Pattern& pattern : {causal, causal & Pattern::selected(blocks, 16, n)}) {
    const DividedSequence sequence(all_ranks(), pattern, {1});
    check_divided(sequence, x, {gate, sinks, slopes, bias},
                  grouped_heads(pattern, {.scale = -0.1,
                                          .bias = bias,
                                          .alibi_slopes = slopes,
                                          .soft_cap = 5,
                                          .score = gated,
                                          .sinks = sinks}));
    check_divided(
        sequence, x, {table},
        grouped_heads(pattern, {.relative = RelativeEmbeddings{table, {{places, places, -4, 4}}},
                                .softmax = false}));
  }
}

DEVICE_TEST("ranks: layers take a divided sequence, with rotary positions and with MoBA") {
  const Options options = learning_on(device, device.is_cpu() ? DType::f64 : DType::f32);
  const nn::Placement placement({options.device, options.dtype});
  const Pattern causal = Pattern::causal(75);
  const DividedSequence sequence(all_ranks(), causal);
  const Tensor x = Tensor::randn({2, 75, 40}, options);
  nn::TransformerBlock block(40, 10, {.bias = false, .kv_heads = 5, .rotary = RotaryOptions()});
  const Attend layer = [&](const Tensor& own, const SequenceDivision* division) {
    return checkpoint(
        [&, division](const Tensor& y) { return block(y, causal, {.division = division}); }, own);
  };
  check_divided(sequence, x, block.parameters(), layer);
  block.attention.select = [](const Tensor& q, const Tensor& k, const Tensor&) {
    return moba_pattern(q, k, 8, 3);
  };
  check_divided(sequence, x, block.parameters(), layer);
  check_divided(sequence, x, {}, [](const Tensor& own, const SequenceDivision* division) {
    const Tensor heads = stack({own, own * own, -own, sin(own)}, 1);
    return moba_attention(heads, heads, heads, 8, 3, {.division = division});
  });
}

DEVICE_TEST("ranks: backward drops the weights that forward has dropped, also in a captured step") {
  const Options options = learning_on(device, DType::f32);
  const Pattern causal = Pattern::causal(90);
  const DividedSequence sequence(all_ranks(), causal, {1});
  // The result is linear in v, so its sum is v times the gradient of that sum.
  CapturedStep step(
      [&](const std::vector<Tensor>& x) {
        const Tensor v = x[0].clone().set_requires_grad();
        const Tensor total =
            sum(attention(x[0], x[0], v, causal, {.dropout = 0.5, .division = &sequence}));
        const Tensor both = stack({total.detach(), sum(gradients(total, {v})[0] * x[0])});
        return all_reduce(all_ranks(), both);
      },
      options.device);
  for (int n = 0; n < 4; ++n) {
    const Tensor both = step({sequence.own_part(Tensor::rand({2, 90, 16}), 1)});
    CHECK(both[0].item<double>() > 1000);
    check_close(both[0], both[1], 1e-4);
  }
}

TEST_CASE("ranks get equal numbers of tokens and of pairs, and a window sends only its edge") {
  constexpr int64_t kLength = 1 << 16;
  constexpr int kRanks = 8;
  const std::vector<int64_t> lengths{30000, 2000, 9000, 536, 24000};
  std::vector<Tensor> ramps;
  ramps.reserve(lengths.size());
  for (const int64_t length : lengths) ramps.push_back(Tensor::arange(length, DType::f64) + 1);
  const Pattern causal = Pattern::causal(kLength);
  for (const auto& [pattern, pairs] : {std::pair(causal, Tensor::arange(kLength, DType::f64) + 1),
                                       {causal & Pattern::documents(lengths), cat(ramps)}}) {
    for (int rank = 0; rank < kRanks; ++rank) {
      const Tensor own =
          DividedSequence(ProcessGroup::rehearsal(rank, kRanks), pattern).own_part(pairs, 0);
      CHECK(own.numel() == kLength / kRanks);
      CHECK((sum(own) * kRanks / sum(pairs)).item<double>() < 1.03);
    }
  }
  const Pattern window = Pattern::window(kLength, 500);
  for (int rank = 0; rank < kRanks; ++rank) {
    const DividedSequence sequence(ProcessGroup::rehearsal(rank, kRanks), window);
    CHECK(sequence.keys_received(window) == (rank == 0 ? 0 : 512));
  }
}

TEST_CASE("a divided sequence refuses what it cannot take") {
  const Pattern causal = Pattern::causal(8);
  const ProcessGroup group = ProcessGroup::rehearsal(0, 2);
  CHECK_ERROR("a token for each of the 2 ranks", DividedSequence(group, Pattern::causal(1)));
  CHECK_ERROR("all 8 queries and 8 keys", DividedSequence(group, Pattern::causal(4, 8)));
  const DividedSequence sequence(group, causal);
  const AttentionOptions options{.division = &sequence};
  const Tensor all = Tensor::ones({1, 8, 4});
  const Tensor x = sequence.own_part(all, 1);
  CHECK_ERROR("rank 0's 4 tokens", attention(all, all, all, causal, options));
  CHECK_ERROR("all 8 queries", attention(x, x, x, Pattern::causal(4), options));
  CHECK_ERROR("q needs 2 or more", moba_attention(x, x, x, 2, 2, options));
  CHECK_ERROR("expected no division",
              attention_with_log_sum_exp(x, x, x, Pattern::causal(4), options));
}

TEST_CASE("an excerpt of a pattern has the tiles of its rows and columns") {
  const Stretches queries({{3, 70}, {128, 200}});
  const Stretches keys({{150, 200}, {0, 100}});
  const Pattern whole = Pattern::dilated_band(200, 30, 9, 2) | Pattern::documents({90, 110});
  const Pattern part = excerpt_of(whole, queries, keys);
  const Tensor expected =
      index_select(index_select(whole.mask(), 0, queries.listed()), 1, keys.listed());
  CHECK(same(part.mask(), expected));
  CHECK(same(part.layout(1).grid(), expected));
  CHECK(part.layout(64) == Pattern::from_mask(expected).layout(64));
}

}  // namespace blksprs::testing

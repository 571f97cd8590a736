// Users' score functions: known results, random ones, bad indices, memory and misuse.
#include <cfloat>

#include "ops/attention/passes.hpp"
#include "support/random_scores.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Score = std::function<Expr(const AttentionPair&)>;

Tensor learned(const Shape& shape, Options options) {
  return Tensor::randn(shape, options).set_requires_grad();
}

/// Calls `check` in f32, and in `half` on each kernel.
void in_every_kernel(Device device, const std::function<void(Options)>& check,
                     DType half = DType::bf16) {
  check({DType::f32, device});
  on_kernels(device.is_cuda() ? kScoreKernels : std::vector<KernelChoice>(1), [&] {
    check({half, device});
  });
}

/// Each seed has its own sizes, type and kernel.
void check_random_scores(Device device, uint64_t first, uint64_t count) {
  for (uint64_t seed = first; seed < first + count; ++seed) {
    manual_seed(seed);
    const int64_t queries = seed % 7 == 0 ? 3 : 70;
    const int64_t keys = seed % 7 == 0 ? 300 : 141;
    const int64_t size = seed % 3 == 0 ? 128 : 24;
    const Pattern pattern = Pattern::causal(queries, keys);
    const auto fused = [&](const Tensor& q, const Tensor& kv, const Tensor& table) {
      return attention(q, kv[0], kv[1], pattern,
                       {.score = [&](const auto& p) { return random_score(seed, p, table); }});
    };
    const auto composed = [&](const Tensor& q, const Tensor& kv, const Tensor& table) {
      const Tensor products = matmul(q, kv[0].transpose(-2, -1)) / std::sqrt(size);
      return matmul(softmax(where(pattern.mask(), random_score(seed, products, table), -INFINITY)),
                    kv[1]);
    };
    const std::vector x{exact_normal({2, 2, queries, size}), exact_normal({2, 2, 2, keys, size}),
                        exact_normal({kRandomTableSize})};
    const Tensor dout = exact_normal(x[0].shape());
    const auto passes = [&](const auto& f, Options options) {
      std::vector<Tensor> leaves = x;
      for (Tensor& each : leaves)
        each = each.detach().to(options.dtype).to(options.device).set_requires_grad();
      const Tensor out = f(leaves[0], leaves[1], leaves[2]);
      const auto grads = gradients(out, leaves, dout.to(options.dtype).to(options.device));
      Passes all{{"out", out.detach()}, {"dq", grads[0]}, {"dkv", grads[1]}, {"dtable", grads[2]}};
      for (auto& [name, each] : all) each = each.to(Device::cpu()).to(DType::f64);
      return all;
    };
    INFO("seed ", seed);
    const Passes expected = passes(composed, {DType::f64});
    const DType wide = seed % 2 == 0 && device.is_cuda() ? DType::f32 : DType::f64;
    check_near(passes(fused, {wide, device}), expected, wide);
    if (device.is_cpu()) continue;
    const DType narrow = seed % 2 == 0 ? DType::f16 : DType::bf16;
    on_kernels({queries < 16 ? KernelChoice() : kScoreKernels[seed / 2 % kScoreKernels.size()]},
               [&] {
                 check_near(passes(fused, {narrow, device}), expected, narrow);
               });
  }
}

}  // namespace

TEST_CASE("random scores equal the same maths in dense ops") {
  check_random_scores(Device::cpu(), 1, 100);
}
GPU_TEST("random scores 1 and 2 equal the same maths in dense ops") {
  check_random_scores(Device::cuda(), 1, 2);
}
GPU_TEST("random scores 3 and 4 equal the same maths in dense ops") {
  check_random_scores(Device::cuda(), 3, 2);
}
GPU_TEST("random scores 5 and 6 equal the same maths in dense ops") {
  check_random_scores(Device::cuda(), 5, 2);
}
GPU_TEST("random scores 7 and 8 equal the same maths in dense ops") {
  check_random_scores(Device::cuda(), 7, 2);
}
GPU_TEST("random scores 9 and 10 equal the same maths in dense ops") {
  check_random_scores(Device::cuda(), 9, 2);
}

DEVICE_TEST("a learned factor without axes gets the gradient of the definition") {
  for (const DType dtype : kFloatTypes) {
    const auto placed = [&](const Numbers& numbers, const Shape& shape) {
      return values(numbers, shape).to(dtype).to(device).set_requires_grad();
    };
    const std::vector x{placed({1}, {1, 1}), placed({0, 1}, {2, 1}), placed({0, 1}, {2, 1}),
                        placed({std::log(3)}, {})};
    const Tensor out =
        attention(x[0], x[1], x[2], Pattern::full(1, 2),
                  {.scale = 1, .score = [&](const auto& p) { return p.score * lookup(x[3]); }});
    const std::vector<Tensor> grads = gradients(out, x);
    check_close(out, values({0.75}, {1, 1}), tolerance_of(dtype));
    check_close(grads[0], values({3 * std::log(3) / 16}, {1, 1}), tolerance_of(dtype));
    check_close(grads[2], values({0.25, 0.75}, {2, 1}), tolerance_of(dtype));
    check_close(grads[3], values({3.0 / 16}, {}), tolerance_of(dtype));
  }
}

DEVICE_TEST("a tensor that is looked up twice, and is also v, gets the sum of three gradients") {
  const Tensor q = Tensor::randn({6, 4}, {DType::f64, device});
  const auto f = [](const Tensor& x, const Tensor& v) {
    return attention(x, x, v, Pattern::causal(6), {.score = [&](const auto& p) {
                       return p.score * lookup(v, p.query, 0) + lookup(v, p.key, p.query % 4);
                     }});
  };
  check_ok(gradcheck(f, q, Tensor::randn({6, 4}, q.options())));
}

DEVICE_TEST("a score may have dropout beside it, and the built-in options before it") {
  in_every_kernel(device, [](Options options) {
    const auto f = [](const Tensor& qkv, const Tensor& gate, const Tensor& sinks) {
      return attention(
          qkv[0], qkv[1], qkv[2], Pattern::causal(130),
          {.dropout = 0.25,
           .alibi_slopes = alibi_slopes(12, qkv.device()) / 8,
           .score = [&](const auto& p) { return p.score * sigmoid(lookup(gate, p.key)); },
           .sinks = sinks});
    };
    check_ok(check_against_reference(f, Tensor::randn({3, 12, 130, 64}, options),
                                     Tensor::randn({130}, options),
                                     Tensor::randn({12}, options) + 4));
  });
}

DEVICE_TEST("a bad index is an Error wherever it hides in a score, but only for a visible pair") {
  const Tensor reals = Tensor::randn({100}, device);
  const Tensor ids = Tensor::arange(100, {DType::i32, device});
  const std::vector<std::pair<std::string, Score>> scores{
      {"got -", [&](const auto& p) { return p.score + lookup(reals, p.query - p.key); }},
      {"got -",
       [&](const auto& p) {
         const Expr unused =
             lookup(reals, p.query - p.key) + lookup(ids, p.query - p.key + p.key % 2);
         return where(p.key < 0, unused, p.score);
       }},
      {"divide an integer by zero",
       [&](const auto& p) { return p.score + 7 % (p.query - p.key + 1); }}};
  for (const auto& [message, score] : scores) {
    const auto attend = [&, score = score](const Pattern& pattern, Options options) {
      const Tensor x = Tensor::ones({99, 64}, options);
      return sum(attention(x, x, x, pattern, {.score = score}).to(DType::f32)).item<double>();
    };
    in_every_kernel(device, [&, message = message](Options options) {
      CHECK(attend(Pattern::causal(99), options) == doctest::Approx(99 * 64).epsilon(0.01));
      CHECK_ERROR(message, attend(Pattern::band(99, 99, 1), options));
    });
  }
}

DEVICE_TEST("decoding reports the bad indices of visible pairs alone") {
  const Tensor table = Tensor::randn({500}, device);
  const Tensor kv = Tensor::ones({600, 64}, {DType::bf16, device});
  const auto decode = [&](int64_t visible) {
    const Score score = [&](const auto& p) { return where(lookup(table, p.key) > 0, p.score, 0); };
    return attention(kv.slice(0, 0, 1), kv, kv, Pattern::prefix(600, visible).last_queries(1),
                     {.score = score});
  };
  CHECK(numbers_of(decode(500)) == Numbers(64, 1));
  CHECK_ERROR("lookup: expected an index in [0, 500), got 500 for axis 0", numbers_of(decode(501)));
}

DEVICE_TEST("huge scores and sinks give what the definition gives") {
  for (const double huge : {1e9, -1e9, -double{FLT_MAX}}) {
    in_every_kernel(device, [&](Options options) {
      const Tensor sinks = Tensor::full({1}, huge, {DType::f32, device, true});
      const Tensor v = Tensor::ones({1, 3, 64}, options);
      const Tensor out =
          attention(v, v, v, Pattern::causal(3),
                    {.score = [&](const auto&) { return Expr(huge); }, .sinks = sinks});
      const Tensor first = out[0].select(1, 0);
      check_close(first, values({1.0 / 2, 2.0 / 3, 3.0 / 4}), tolerance_of(options.dtype));
      check_close(gradients(sum(first), {sinks})[0], values({-(1.0 / 4 + 2.0 / 9 + 3.0 / 16)}),
                  tolerance_of(options.dtype));
    });
  }
}

DEVICE_TEST("scores may rise, fall, jump or vanish from one tile of keys to the next") {
  constexpr int64_t kKeys = 640;
  const Tensor key = Tensor::arange(kKeys, DType::f32);
  const Tensor zeros = key * 0;
  // Under a single key with nearly all the weight, dk would be a difference of equal numbers.
  const Tensor jumps = (key >= 300) & (key < 304);
  const Tensor offsets =
      stack({key / 16, -key / 16, where(jumps, 6, zeros), where(jumps, 14, zeros),
             where(key >= 384, -1e9, zeros), where((key < 128) | (key >= 512), -INFINITY, zeros)});
  const auto f = [&](const Tensor& q, const Tensor& kv) {
    const Tensor table = offsets.to(q.device());
    return attention(
        q, kv[0], kv[1], Pattern::full(q.size(1), kKeys),
        {.score = [&](const auto& p) { return p.score + lookup(table, p.head, p.key); }});
  };
  const auto check = [&](Options options) {
    const Tensor q = Tensor::randn({offsets.size(0), 128, 64}, options);
    const Tensor kv = Tensor::randn({2, offsets.size(0), kKeys, 64}, options);
    check_ok(check_against_reference(f, q, kv));
  };
  in_every_kernel(device, check, DType::f16);  // its weights are the first to overflow
}

DEVICE_TEST("a query that sees nothing gives all its weight to the sink") {
  for (const int64_t keys : {0, 40}) {
    const Tensor sinks = values({0.5, -2}).to(device).set_requires_grad();
    const Tensor q = Tensor::ones({2, 3, 8}, {DType::f16, device});
    const Tensor kv = Tensor::ones({2, keys, 8}, q.options());
    const auto [out, totals] =
        attention_with_log_sum_exp(q, kv, kv, ~Pattern::full(3, keys), {.sinks = sinks});
    CHECK(numbers_of(out) == Numbers(48, 0));
    check_close(totals, values({0.5, 0.5, 0.5, -2, -2, -2}, {2, 3}), 1e-6);
    check_close(gradients(sum(totals), {sinks})[0], values({3, 3}), 1e-5);
  }
}

DEVICE_TEST("a query that sees only its sink passes nothing of its result's gradient to that") {
  const auto check = [&](Options options) {
    const Tensor x = Tensor::randn({2, 130, 64}, options);
    const Tensor sinks = values({0.5, -2}).to(device).set_requires_grad();
    const auto dsinks_with = [&](double first_of_dy) {
      Tensor dy = Tensor::ones(x.shape(), options);
      dy.slice(1, 0, 1).fill_(first_of_dy);
      // The first query sees no key.
      const Tensor kv = x.slice(1, 1, 130);
      return gradients(attention(x, kv, kv, Pattern::causal(130, 129), {.sinks = sinks}), {sinks},
                       dy)[0];
    };
    for (const double spoiled : {NAN, INFINITY})
      check_close(dsinks_with(spoiled), dsinks_with(0), 1e-4);
  };
  in_every_kernel(device, check, DType::f16);
}

DEVICE_TEST("a large soft cap leaves small scores as they are") {
  const auto f = [](const Tensor& x) {
    return attention(x[0] * 2, x[1], x[2], Pattern::causal(200), {.soft_cap = 1000});
  };
  check_ok(check_against_reference(f, Tensor::randn({3, 200, 64}, {DType::f16, device})));
}

DEVICE_TEST("integers in a score follow Python, and casts round as those of tensors do") {
  const Tensor one = Tensor::ones({1, 1}, {DType::f64, device});
  const Tensor table = integers({-7, 2, 0x1p40}).to(device);
  const auto value_of = [&](const Score& score) {
    return attention(one, one, one, Pattern::full(1, 1), {.score = score, .softmax = false})
        .item<double>();
  };
  const Expr a = lookup(table, 0);
  const Expr b = lookup(table, 1);
  CHECK(value_of([&](const auto&) {
          return floor_divide(a, b) * 1000 + a % b * 100 + -a % -b * 10 + to_integer(a / b);
        }) == -3913);
  CHECK(value_of([&](const auto&) {
          return lookup(table, 2) * 1024 + 1 - (int64_t{1} << 50) + (a < b);
        }) == 2);
  CHECK(value_of([&](const auto& p) {
          return (p.score + 0.005).to(DType::bf16) + isnan(log(a));
        }) == 2 + 0x1p-7);
}

DEVICE_TEST("a long score with many numbers works on tensor cores") {
  const auto f = [](const Tensor& x, const Tensor& t) {
    return attention(x[0], x[1], x[2], Pattern::causal(80), {.score = [&](const auto& p) {
                       Expr score = p.score * lookup(t, p.key);
                       for (int n = 0; n < 150; ++n) score = score * 0.999 + n * 1e-4;
                       return score;
                     }});
  };
  const Options options{DType::bf16, device};
  check_ok(
      check_against_reference(f, Tensor::randn({3, 80, 64}, options), Tensor::rand({80}, options)));
}

DEVICE_TEST("a forget gate takes memory in proportion to the length") {
  constexpr int64_t kLength = 4096;
  const Tensor x = learned({kLength, 16}, {DType::bf16, device});
  const Tensor gate = learned({kLength}, {DType::f32, device});
  const auto step = [&] {
    const Score score = [&](const auto& p) {
      return p.score + lookup(gate, p.query) - lookup(gate, p.key);
    };
    sum(attention(x, x, x, Pattern::window(kLength, 500), {.score = score})).backward();
  };
  step();
  empty_cache(device);
  reset_peak_memory(device);
  const size_t before = memory_stats(device).reserved;
  step();
  CHECK(memory_stats(device).peak_reserved - before < kLength * kLength / 2);
}

GPU_TEST(
    "other numbers, lengths and values in a score compile nothing, and a replay sees the values") {
  const Device device = Device::cuda();
  const TileGuard tile(64);
  const auto attend = [](const Tensor& x, const Tensor& table, double factor) {
    return attention(x, x, x, Pattern::causal(x.size(0)), {.score = [&](const auto& p) {
                       return p.score * factor +
                              lookup(table, minimum(p.query - p.key, table.size(0) - 1));
                     }});
  };
  const auto gradient = [&](const Tensor& x, const Tensor& table, double factor = 0.5) {
    const Tensor own = table.detach().set_requires_grad();
    return gradients(attend(x, own, factor), {own}, x)[0];
  };
  const Tensor x = Tensor::randn({200, 64}, {DType::bf16, device});
  Tensor table = Tensor::randn({9}, device);
  gradient(x, table);
  const KernelCounts before = kernel_counts();
  gradient(Tensor::randn({333, 64}, x.options()), Tensor::randn({20}, device), 1);
  CHECK(kernel_counts().compiled + kernel_counts().cached == before.compiled + before.cached);

  CapturedStep step([&](const std::vector<Tensor>& in) { return gradient(in[0], table); });
  for (int round = 0; round < 4; ++round) {
    table.copy_(Tensor::randn({9}, device));
    check_close(step({x}), gradient(x, table), 1e-3);
  }
}

TEST_CASE("a checkpoint notices that a table has changed") {
  const Tensor x = learned({4, 2}, {});
  Tensor table = Tensor::ones({4});
  const auto f = [&](const Tensor& y) {
    return attention(y, y, y, Pattern::causal(4),
                     {.score = [&](const auto& p) { return p.score * lookup(table, p.key); }});
  };
  const Tensor loss = sum(checkpoint(f, x));
  table += 1;
  CHECK_ERROR("changed in place", loss.backward());
}

DEVICE_TEST("the attention layers pass on every option") {
  nn::TransformerBlock block(8, 2);
  block.to(device);
  const Tensor x = Tensor::randn({5, 8}, device);
  const Pattern causal = Pattern::causal(5);
  const AttentionOptions masking{
      .score = [](const auto& p) { return where(p.key <= p.position, p.score, -INFINITY); }};
  check_close(block(x, Pattern::full(5, 5), masking), block(x, causal), 1e-5);
  CHECK_FALSE(same(block(x, causal, {.dropout = 0.5}), block(x, causal)));
  block.eval();
  CHECK(same(block(x, causal, {.dropout = 0.5}), block(x, causal)));
  const NoGrad no_grad;
  nn::KeyValueCache cache;
  block(x.slice(0, 0, 2), Pattern::causal(2), cache);
  check_close(block(x.slice(0, 2, 5), Pattern::full(3, 5), cache, masking),
              block(x, causal).slice(0, 2, 5), 1e-5);
}

TEST_CASE("a misused score is an Error in the user's terms") {
  const Tensor x = Tensor::ones({2, 4, 8});
  const Pattern causal = Pattern::causal(4);
  const auto attend = [&](const AttentionOptions& options) {
    return attention(x, x, x, causal, options);
  };
  CHECK_ERROR("to return a number, got a boolean: key < query",
              attend({.score = [](const auto& p) { return p.key < p.query; }}));
  CHECK_ERROR("an element to look up, got shape [0]",
              attend({.score = [](const auto& p) { return lookup(Tensor::ones({0}), p.key); }}));
  CHECK_ERROR("sinks that broadcast to the heads [2], got [3]",
              attend({.sinks = Tensor::ones({3})}));
  CHECK_ERROR("no sinks", attend({.sinks = Tensor::ones({2}), .softmax = false}));
  CHECK_ERROR("no log-sum-exp", attention_with_log_sum_exp(x, x, x, causal, {.softmax = false}));
  const auto wide = [](const auto& p) {
    std::vector<Expr> terms;
    terms.reserve(2048);
    for (int n = 0; n < 2048; ++n) terms.push_back(p.score * n);
    for (size_t n = terms.size() - 1; n > 0; --n) terms[(n - 1) / 2] += terms[n];
    return terms[0];
  };
  CHECK_ERROR("attention: expected an expression of at most 1024", attend({.score = wide}));
}

GPU_TEST("relative embeddings are right in tiles whose distances are all clamped") {
  const auto f = [](const Tensor& x, const Tensor& table) {
    const Tensor at = Tensor::arange(400, {DType::i64, x.device()});
    return attention(x[0], x[1], x[2], Pattern::full(400, 400),
                     {.relative = RelativeEmbeddings{table, {{at, at, -2, 2}}}});
  };
  const Options options{DType::f16, Device::cuda()};
  const Tensor x = Tensor::randn({3, 2, 400, 128}, options);
  const Tensor table = Tensor::randn({5, 128}, options) * 0.1;
  on_kernels(kScoreKernels, [&] { check_ok(check_against_reference(f, x, table)); });
}

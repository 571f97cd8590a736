#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

struct TiedModel : nn::Module {
  nn::Embedding& tokens = add_module("tokens", nn::Embedding(8, 16));
  nn::TransformerBlock& block =
      add_module("block", nn::TransformerBlock(16, 2, {.bias = false, .dropout = 0.1}));
  Tensor output = add_parameter("output", tokens.weight);

  Tensor operator()(const Tensor& ids) const {
    return linear(block(tokens(ids), Pattern::window(ids.size(-1), 2)), output);
  }
};

/// The parameter after three steps down sum(x²) from (1, -2).
template <class Optimizer, class Settings>
Tensor descend(Options options, const Settings& settings) {
  options.requires_grad = true;
  Tensor x = Tensor::from_vector({1, -2}, {2}, options);
  Optimizer optimizer({x, Tensor::zeros({1}, options)}, settings);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    sum(x * x).backward();
    optimizer.step();
  }
  return x;
}

}  // namespace

DEVICE_TEST("a module names its parameters and keeps their handles when it moves") {
  TiedModel original;
  const Tensor handle = original.block.up.weight;
  TiedModel model = std::move(original);
  std::string names;
  for (const auto& named : model.named_parameters()) names += named.name + " ";
  CHECK(
      names ==
      "output block.attention_norm.weight block.attention.qkv.weight block.attention.output.weight "
      "block.mlp_norm.weight block.up.weight block.down.weight ");
  CHECK(model.parameter_count() == 8 * 16 + 2 * 16 + 12 * 16 * 16);

  model.to(device);
  model.to(DType::f64);
  const Tensor ids = integers({1, 2, 3}).to(device);
  sum(model(ids)).backward();
  CHECK(handle.grad().device() == device);
  CHECK(handle.grad().dtype() == DType::f64);
  model.zero_grad();
  CHECK(!handle.grad().defined());

  CHECK(numbers_of(model(ids)) != numbers_of(model(ids)));
  model.eval();
  CHECK(numbers_of(model(ids)) == numbers_of(model(ids)));
}

TEST_CASE("a transformer block computes its definition") {
  nn::TransformerBlock block(6, 2);
  block.to(DType::f64);
  const Tensor x = Tensor::randn({2, 5, 6}, DType::f64);
  const Pattern pattern = Pattern::window(5, 3);
  const std::vector<Tensor> columns = chunk(block.attention.qkv(layer_norm(x)), 6, -1);
  const Tensor heads = cat({attention(columns[0], columns[2], columns[4], pattern),
                            attention(columns[1], columns[3], columns[5], pattern)},
                           -1);
  const Tensor attended = x + block.attention.output(heads);
  check_close(block(x, pattern), attended + block.down(gelu(block.up(layer_norm(attended)))),
              1e-12);
  check_ok(gradcheck([&](const Tensor& input) { return block(input, pattern); }, x));
  CHECK(!block.up.weight.grad().defined());
}

DEVICE_TEST("a transformer block's gradients are those of its parts, under Autocast") {
  for (const auto& [dtype, tolerance] : {std::pair(DType::bf16, 2e-2), {DType::f16, 3e-3}}) {
    for (const int64_t kv_heads : {4, 2}) {
      nn::TransformerBlock block(128, 4, {.kv_heads = kv_heads});
      const Pattern pattern = Pattern::causal(150);
      const Tensor x = Tensor::randn({2, 150, 128});
      const Tensor dy = Tensor::randn(x.shape());
      const auto outputs = [&](Options options, const auto& f) {
        block.to(options.device);
        block.to(options.dtype);
        std::vector<Tensor> leaves = block.parameters();
        leaves.push_back(x.to(options.device).to(options.dtype).detach().set_requires_grad());
        const Tensor y = f(leaves.back());
        CHECK(y.dtype() == options.dtype);
        std::vector<Tensor> all = gradients(y, leaves, dy.to(options.device));
        all.push_back(y.detach());
        return all;
      };
      const auto expected = outputs(Options{DType::f64}, [&](const Tensor& input) {
        const Tensor y = input + block.attention(block.attention_norm(input), pattern);
        return y + block.down(gelu(block.up(block.mlp_norm(y))));
      });
      const Autocast precision(dtype);
      const auto got = outputs(Options{DType::f32, device},
                               [&](const Tensor& input) { return block(input, pattern); });
      for (size_t n = 0; n < got.size(); ++n) {
        const Tensor error = got[n].to(Device::cpu()) - expected[n];
        CHECK(sqrt(sum(error * error) / sum(pow(expected[n], 2))).item<double>() < tolerance);
      }
    }
  }
}

DEVICE_TEST("a projection's heads get their gradients without a copy") {
  nn::MultiHeadAttention layer(64, 4, {.kv_heads = 2});
  layer.to(device);
  const Tensor loss = sum(layer(Tensor::randn({2, 40, 64}, device), Pattern::causal(40)));
  const Profiler profiler(device);
  loss.backward();
  const std::vector<OpProfile> ops = profiler.ops();
  const auto views = std::ranges::find(ops, "other backward", &OpProfile::name);
  REQUIRE(views != ops.end());
  // Each view's node reads its gradient: the result's two, the heads' two each, and the
  // projection's.
  CHECK(views->bytes == 4 * 2 * 40 * (2 * 64 + 3 * 128));
}

DEVICE_TEST("optimisers take the steps of their definitions") {
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::f64, 1e-6), {DType::f32, 1e-6}, {DType::bf16, 1e-2}}) {
    const Options options{dtype, device};
    check_close(descend<nn::SGD>(options, nn::SGDOptions{0.1}), values({0.512, -1.024}), tolerance);
    check_close(descend<nn::SGD>(options, nn::SGDOptions{0.1, 0.9, 0.5}),
                values({-0.118125, 0.23625}), tolerance);
    check_close(descend<nn::AdamW>(options, nn::AdamWOptions{0.1, 0.9, 0.99, 1e-2, 0.5}),
                values({0.5763458, -1.431682}), tolerance);
  }
}

DEVICE_TEST("AdamW updates large and strided parameters alike") {
  const Tensor start = Tensor::randn({40, 64});
  const auto stepped = [&](Tensor x) {
    nn::AdamW optimizer({x.set_requires_grad()}, {.learning_rate = 0.1});
    sum(x * x).backward();
    optimizer.step();
    return x;
  };
  const Tensor expected = start * 0.999 - 0.1 * start / (abs(start) + 0.5e-8);
  check_close(stepped(start.to(device).clone()), expected, 1e-6);
  check_close(stepped(start.to(device).transpose(0, 1).contiguous().transpose(0, 1)), expected,
              1e-6);
}

DEVICE_TEST("one step clips and updates many parameters of mixed sizes and types") {
  std::vector<Tensor> parameters;
  std::vector<Tensor> starts;
  double squares = 0;
  for (int n = 0; n < 300; ++n) {
    const Options options{n % 7 == 0 ? DType::f64 : DType::f32, device};
    const int64_t count = n % 50 == 1 ? 4096 * 2 + n : n;
    parameters.push_back(Tensor::randn({count + 1}, options).slice(0, n % 2, count + n % 2));
    starts.push_back(parameters.back().to(DType::f64).clone());
    parameters.back().set_requires_grad().backward(starts.back());
    squares += sum(pow(starts.back(), 2)).item<double>();
  }
  CHECK(nn::clip_grad_norm(parameters, 2).item<double>() == doctest::Approx(std::sqrt(squares)));
  nn::SGD(parameters, {.learning_rate = 10}).step();
  check_close(cat(parameters), cat(starts) * (1 - 20 / std::sqrt(squares)), 1e-6);
}

DEVICE_TEST("clipping scales all gradients to a joint norm") {
  const Tensor a = Tensor::zeros({9}, {.device = device, .requires_grad = true});
  const Tensor b = Tensor::zeros({4}, {DType::f16, device, true});
  (sum(a) + sum(b * 2)).backward();
  CHECK(nn::clip_grad_norm({a, b, a}, 10).item<double>() == 5);
  CHECK(b.grad()[0].item<double>() == 2);
  CHECK(nn::clip_grad_norm({a, b}, 2.5).item<double>() == 5);
  check_close(cat({a.grad().slice(0, 0, 1), b.grad().slice(0, 0, 1)}), values({0.5, 1}), 1e-6);
}

DEVICE_TEST("gradients accumulate over parts of a batch, in place") {
  nn::Linear layer(6, 3);
  layer.to(device);
  const Tensor batch = Tensor::randn({12, 6}, device);
  const auto loss = [&](const Tensor& x) { return mean(pow(layer(x), 2)); };
  const void* memory = nullptr;
  for (const Tensor& part : chunk(batch, 4)) {
    (loss(part) / 4).backward();
    if (memory == nullptr) memory = layer.weight.grad().data<void>();
    CHECK(layer.weight.grad().data<void>() == memory);
  }
  check_close(layer.weight.grad(), gradients(loss(batch), {layer.weight})[0], 1e-5);
}

DEVICE_TEST("a SparseLinear learns a sparse matrix, under Autocast too") {
  const Layout layout = random_layout({40, 56}, 16, 0.6);
  const Tensor wanted = to_dense(BlksprsTensor::randn(layout, device));
  nn::SparseLinear layer(layout);
  layer.to(device);
  CHECK(layer.parameter_count() == layout.block_count() * 256 + 40);
  nn::SGD optimizer(layer.parameters(), {.learning_rate = 5, .momentum = 0.5});
  for (int step = 0; step < 60; ++step) {
    const Tensor x = Tensor::randn({2, 128, 56}, device);
    const Tensor target = linear(x, wanted);
    const Autocast precision(DType::bf16);
    const Tensor y = layer(x);
    REQUIRE(y.dtype() == DType::bf16);
    optimizer.zero_grad();
    mean(pow(y - target, 2)).backward();
    optimizer.step();
  }
  CHECK(layer.weight().grad().layout() == layout);
  check_close(layer.weight().values(), to_sparse(wanted, layout).values(), 2e-2);
}

TEST_CASE("layers take sparse inputs") {
  const BlksprsTensor x = BlksprsTensor::randn(Layout::from_blocks({8, 8}, 4, {{1, 0}}));
  const nn::Linear layer(8, 6, {.bias = false});
  const BlksprsTensor y = nn::LayerNorm(6)(layer(nn::Dropout(0)(x)));
  CHECK(y.layout() == Layout::from_blocks({8, 6}, 4, {{1, 0}, {1, 1}}));
  check_close(to_dense(y), layer_norm(layer(to_dense(x))), 1e-5);
  CHECK(nn::Linear(8, 6)(x).layout().density() == 1);
}

TEST_CASE("the schedule warms up, then follows a cosine to its floor") {
  const nn::CosineSchedule rate{.peak = 10, .floor = 2, .warm_up_steps = 4, .total_steps = 104};
  check_close(values({rate(0), rate(3), rate(4), rate(29), rate(54), rate(104), rate(500)}),
              values({2.5, 10, 10, 8.828427, 6, 2, 2}), 1e-6);
}

TEST_CASE("bad modules and optimisers are refused") {
  const Tensor x = values({1}).set_requires_grad();
  CHECK_ERROR("divide the width 10, got 3", nn::MultiHeadAttention(10, 3));
  CHECK_ERROR("1 or more", nn::Linear(0, 3));
  CHECK_ERROR("given twice", nn::SGD({x, x}));
  CHECK_ERROR("result of an op", nn::SGD({x * 2}));
  CHECK_ERROR("betas", nn::AdamW({x}, {.beta2 = 1}));
  CHECK_ERROR("learning_rate", nn::AdamW({x}).set_learning_rate(-1));
}

DEVICE_TEST("a model learns a sequence, in steady memory") {
  TiedModel model;
  nn::AdamW optimizer(model.parameters(), {.learning_rate = 1e-2});
  model.to(device);
  // What follows a 0 depends on what came before it.
  const Tensor text = integers({1, 0, 2, 0, 3, 0, 1, 0, 2, 0, 3, 0, 1}).to(device);
  const Autocast precision(device.is_cuda() ? DType::bf16 : DType::f32);
  const auto loss = [&] {
    return cross_entropy(model(text.slice(0, 0, -1)), text.slice(0, 1, 13));
  };
  size_t reserved = 0;
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    loss().backward();
    optimizer.step();
    if (step == 5) reserved = memory_stats(device).reserved;
  }
  CHECK(memory_stats(device).reserved == reserved);
  model.eval();
  CHECK(loss().item<double>() < 0.1);
}

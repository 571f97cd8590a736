// The parts of a Llama, and what tuning one needs of a module.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

struct Counter : nn::Module {
  Tensor steps = add_buffer("steps", integers({3}));
  Tensor mean = add_buffer("mean", Tensor::ones({2}));
  Tensor table = add_buffer("table", values({0.1}), {.is_saved = false, .keeps_type = true});
  nn::ModuleList<nn::Linear>& layers = add_module("layers", nn::ModuleList<nn::Linear>());
};

}  // namespace

DEVICE_TEST("a decoder block with all its options is its definition") {
  const nn::Placement placement({device, DType::f64});
  nn::DecoderBlock block(6, 4, 5,
                         {.attention = {.kv_heads = 2,
                                        .rotary = RotaryOptions(),
                                        .head_size = 4,
                                        .output_bias = false,
                                        .head_norms = nn::RMSNormOptions{0.1}},
                          .mlp = {.bias = true}});
  const Tensor frequencies = values({0.3, 2}).to(device);
  block.attention.set_rotary_frequencies(frequencies);
  for (Tensor& parameter : block.parameters())
    parameter.detach().copy_(Tensor::randn(parameter.shape()) / 2);
  const nn::MultiHeadAttention& layer = block.attention;
  CHECK((layer.qkv.bias.defined() && !layer.output.bias.defined()));

  const Tensor x = Tensor::randn({5, 6}, {DType::f64, device});
  const Pattern causal = Pattern::causal(5);
  const Tensor heads = layer.qkv(block.attention_norm(x)).reshape({5, 8, 4}).transpose(0, 1);
  const auto turned = [&](int64_t begin, int64_t end, const nn::RMSNorm& norm) {
    return rotary(rms_norm(heads.slice(0, begin, end), norm.weight, 0.1), {}, frequencies, {});
  };
  const Tensor mixed = attention(turned(0, 4, *layer.q_norm), turned(4, 6, *layer.k_norm),
                                 heads.slice(0, 6, 8), causal);
  const Tensor y = x + layer.output(mixed.transpose(0, 1).flatten(1));
  const Tensor both = block.mlp->gate_and_up(block.mlp_norm(y));
  const Tensor expected = y + block.mlp->down(silu(both.slice(1, 0, 5)) * both.slice(1, 5, 10));
  check_close(block(x, causal), expected, 1e-10);
  check_ok(gradcheck([&](const Tensor& input) { return block(input, causal); }, x));

  const NoGrad no_grad;
  nn::KeyValueCache cache;
  block(x.slice(0, 0, 4), Pattern::causal(4), cache);
  check_close(block(x.slice(0, 4, 5), causal.last_queries(1), cache)[0], expected[4], 1e-10);
}

TEST_CASE("rotary scalings slow the pairs that they should") {
  const auto slowing = [](const RotaryScaling& scaling) {
    return numbers_of(rotary_frequencies(64, {.base = 500000}) /
                      rotary_frequencies(64, {.base = 500000, .scaling = scaling}));
  };
  const Numbers llama = slowing(Llama3Scaling{.factor = 32});
  for (int n = 0; n < 32; ++n) {
    INFO("pair ", n);
    CHECK((n < 15   ? llama[n] == 1
           : n > 17 ? llama[n] == 32
                    : llama[n] > llama[n - 1] && llama[n] < 32));
  }
  const Tensor last =
      rotary_frequencies(64, {.base = 500000, .scaling = Llama3Scaling{.factor = 32}})[-1];
  CHECK(last.item<double>() * 1e8 == doctest::Approx(9.418).epsilon(1e-4));
  CHECK(slowing(LinearScaling{4}) == Numbers(32, 4));
  CHECK_ERROR("positive factor", slowing(LinearScaling{0}));
  CHECK_ERROR("high_turns above low_turns", slowing(YarnScaling{.low_turns = 40}));
}

DEVICE_TEST("LoRA starts as nothing, learns alone, and merges into the weights") {
  nn::TransformerBlock block(8, 2);
  block.to(device);
  const Tensor x = Tensor::randn({5, 8}, device);
  const Pattern causal = Pattern::causal(5);
  const auto for_each_linear = [&](const std::function<void(nn::Linear&)>& visit) {
    block.for_each_module([&](const std::string&, nn::Module& module) {
      if (auto* layer = dynamic_cast<nn::Linear*>(&module)) visit(*layer);
    });
  };
  const Tensor before = block(x, causal).detach();
  const Tensor weight = block.up.weight.detach().clone();
  const int64_t count = block.parameter_count();
  block.freeze();
  for_each_linear([](nn::Linear& layer) { layer.add_lora({.rank = 2, .alpha = 6}); });
  CHECK(block.trainable_parameters().size() == 8);
  CHECK_ERROR("already", block.up.add_lora());
  check_close(block(x, causal), before, 2e-5);

  nn::AdamW optimizer(block.parameters(), {.learning_rate = 0.02});
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    mean(pow(block(x, causal), 2)).backward();
    optimizer.step();
  }
  const Tensor after = block(x, causal).detach();
  CHECK(mean(after * after).item<double>() < mean(before * before).item<double>() / 2);
  check_close(block.up.weight, weight);
  const Tensor corrected = weight + 3 * matmul(block.up.lora_up, block.up.lora_down);
  check_close(to_dense(block.up(to_sparse(x, Layout::full({5, 8}, 4)))), block.up(x), 2e-5);
  for_each_linear(&nn::Linear::merge_lora);
  check_close(block.up.weight, corrected, 2e-5);
  check_close(block(x, causal), after, 2e-5);
  CHECK((block.parameter_count() == count && block.trainable_parameters().empty()));
}

DEVICE_TEST("buffers move and are saved with a module, but do not learn") {
  Counter counter;
  counter.layers.push_back(nn::Linear(2, 3, {.bias = false}));
  counter.to(device);
  counter.to(DType::f16);
  CHECK((counter.steps.dtype() == DType::i64 && counter.mean.dtype() == DType::f16 &&
         counter.table.dtype() == DType::f64));
  CHECK((counter.table.device() == device && counter.named_buffers().size() == 3));
  CHECK(counter.parameter_count() == 6);
  CHECK(counter.named_parameters().at(0).name == "layers.0.weight");
  for (const nn::Linear& layer : counter.layers) CHECK(&layer == &counter.layers[0]);
  CHECK_ERROR("no module 1 among 1", counter.layers[1]);

  Archive archive;
  counter.save_to(archive);
  CHECK((archive.tensors.size() == 3 && !archive.tensors.contains("table")));
  counter.steps.fill_(0);
  counter.load_from(archive);
  CHECK(counter.steps.item<int>() == 3);
}

DEVICE_TEST("a Placement starts modules as if they had been moved") {
  manual_seed(3);
  nn::DecoderBlock moved(8, 2, 8);
  moved.to(device);
  moved.to(DType::bf16);
  manual_seed(3);
  {
    const nn::Placement placement({device, DType::bf16});
    const nn::DecoderBlock placed(8, 2, 8);
    for (const Tensor& parameter : placed.parameters())
      CHECK((parameter.dtype() == DType::bf16 && parameter.device() == device));
    check_close(in_one_vector(placed.parameters()), in_one_vector(moved.parameters()), 0.004);
    CHECK(Counter().mean.dtype() == DType::bf16);
  }
  CHECK(nn::Linear(1, 1).weight.dtype() == DType::f32);
  const nn::Placement blank({.initialises = false});
  const uint64_t drawn = generator_state().offset;
  CHECK(nn::Embedding(4, 4).weight.requires_grad());
  CHECK(generator_state().offset == drawn);
}

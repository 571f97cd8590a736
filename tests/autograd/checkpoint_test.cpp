#include <thread>

#include "core/runtime/settings.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("checkpoints change no bit of a model's gradients, and hold less memory") {
  const Enabled deterministic(set_deterministic);
  empty_cache(device);  // a larger block that another test left would count as held
  nn::TransformerBlock block(32, 2, {.dropout = 0.2});
  block.to(device);
  const Tensor input = Tensor::randn({2, 100, 32}, {.device = device, .requires_grad = true});
  const Pattern pattern = Pattern::window(100, 30);
  std::vector<Tensor> learning = block.parameters();
  learning.push_back(input);

  const auto pass = [&](bool keeps_all) {
    manual_seed(5);
    const size_t before = memory_stats(device).in_use;
    Tensor x = input * 2;
    {
      const Autocast precision(DType::bf16);
      x = keeps_all ? block(x, pattern) : checkpoint(std::cref(block), x, pattern);
    }
    const size_t held = memory_stats(device).in_use - before;
    std::vector<Tensor> all = gradients(sum(dropout(x * x, 0.5)), learning);
    all.push_back(Tensor::rand({4}, device));  // the generator goes on from the same place
    return std::pair(in_one_vector(all), held);
  };
  pass(true);  // plans the pattern
  const auto [expected, held_by_all] = pass(true);
  const auto [got, held] = pass(false);
  CHECK(same(got, expected));
  CHECK(held == 2 * input.numel() * sizeof(float));
  CHECK(held_by_all > 4 * held);
}

TEST_CASE("a checkpoint runs again under its own guards, and the caller's search for NaN") {
  std::vector<ThreadSettings> seen;
  const auto f = [&](const Tensor& x) {
    seen.push_back(thread_settings());
    return exp(x);
  };
  Tensor y;
  {
    const Autocast precision(DType::f16);
    const NoValidation trusted;
    const TileGuard tile(32);
    y = sum(checkpoint(f, leaf({1, 2})));
  }
  const DetectAnomaly search;
  y.backward();
  REQUIRE(seen.size() == 2);
  CHECK(seen[1].records_graph);
  CHECK(seen[1].autocast == DType::f16);
  CHECK_FALSE(seen[1].validates);
  CHECK(seen[1].tile == 32);
  CHECK(seen[1].detects_nan);
  CHECK(validation_enabled());
  CHECK(thread_settings().tile == 0);
}

DEVICE_TEST("checkpoints nest, share inputs, and take sparse tensors") {
  const Layout layout = random_layout({5, 7}, 2, 0.7);
  const auto f = [](const BlksprsTensor& a, const Tensor& w) {
    const std::vector<Tensor> halves = chunk(exp(w), 2, 0);
    const auto inner = [half = halves[1]](const BlksprsTensor& x) {
      return dropout(tanh(x), 0.3) * half;
    };
    const auto outer = [inner](const BlksprsTensor& x, const Tensor& half) {
      return checkpoint(inner, dropout(x * half, 0.3)) + checkpoint(inner, x);
    };
    return sum(checkpoint(outer, a, halves[0])) * checkpoint(std::identity(), halves[1]);
  };
  const Options options{DType::f64, device};
  check_ok(gradcheck(f, BlksprsTensor::randn(layout, options), Tensor::randn({2, 7}, options)));
}

TEST_CASE("a checkpoint runs twice only where a gradient passes") {
  int calls = 0;
  const auto square = [&](const Tensor& x) {
    ++calls;
    return x * x;
  };
  const Tensor x = leaf({3});
  CHECK(!checkpoint(square, x.detach()).requires_grad());
  const Tensor y = checkpoint(square, x);
  CHECK(calls == 2);
  y.backward();
  CHECK(calls == 3);
  CHECK(x.grad().item<double>() == 6);
  CHECK_ERROR("freed by an earlier backward", y.backward());
  const NoGrad no_grad;
  CHECK(!checkpoint(square, x).requires_grad());
}

TEST_CASE("a checkpoint replays its dropout though another thread draws in between") {
  const Tensor x = Tensor::ones({200}, {.requires_grad = true});
  const Tensor y = checkpoint([x] {
    const Tensor first = dropout(x, 0.5);
    std::thread([] { Tensor::rand({1}); }).join();
    return dropout(first, 0.5);
  });
  CHECK(same(gradients(sum(y), {x})[0], y));
}

TEST_CASE("a checkpoint that cannot repeat itself is an error that changes no gradient") {
  const Tensor x = leaf({1, 2});
  const auto after = [&](const std::function<Tensor()>& f, const std::function<void()>& change) {
    const Tensor loss = sum(checkpoint(f) + x);
    const NoGrad no_grad;
    change();
    loss.backward();
  };
  Tensor weight = leaf({3, 4});
  Tensor ids = integers({0, 1});
  CHECK_ERROR("changed in place", after([&] { return exp(x + weight); }, [&] { weight += 1; }));
  CHECK_ERROR("changed in place", after([&] { return where(ids > 0, x, 0); }, [&] { ids -= 1; }));
  ids += 1;
  CHECK_ERROR("changed in place", after([&] { return gather(x, 0, ids); }, [&] { ids *= 0; }));
  CHECK_ERROR("not by reference", after([&] { return x * weight; }, [&] { weight = leaf({5}); }));
  nn::Dropout drop(0.5);
  CHECK_ERROR("random ops", after([&] { return drop(x * 2); }, [&] { drop.eval(); }));
  CHECK_ERROR("random ops", after([&] { return drop(x * 2); }, [&] { drop.train(); }));
  CHECK_ERROR("f's result is undefined", checkpoint([] { return Tensor(); }));
  CHECK(!x.grad().defined());
}

// A caller's threads at once. CI also runs every test with "thread" in its name under TSan.
#include <latch>
#include <set>
#include <thread>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

constexpr int kThreads = 4;

void on_every_thread(const std::function<void(int)>& work) {
  std::latch all_started(kThreads);
  std::array<std::jthread, kThreads> threads;
  for (int n = 0; n < kThreads; ++n) {
    threads[n] = std::jthread([&, n] {
      all_started.arrive_and_wait();
      work(n);
    });
  }
}

}  // namespace

DEVICE_TEST("threads add their gradients to a leaf that they share") {
  const Tensor x = Tensor::ones({64}, {DType::f64, device, true});
  const Options learning{DType::f64, device, true};
  const BlksprsTensor sparse = BlksprsTensor::ones(Layout::full({5, 5}, 4), learning);
  on_every_thread([&](int n) {
    for (int round = 0; round < 200; ++round) (sum(x * n) + sum(sparse)).backward();
  });
  check_close(x.grad(), Tensor::full({64}, 200 * (0 + 1 + 2 + 3)));
  check_close(to_dense(sparse.grad()), Tensor::full({5, 5}, 200 * kThreads));
}

DEVICE_TEST("threads fill the caches of layouts and patterns together") {
  const Enabled deterministic(set_deterministic);
  for (int64_t length = 33; length < 40; ++length) {
    const BlksprsTensor x =
        BlksprsTensor::randn(random_layout({2, length, length}, 8, 0.6), device);
    const Pattern documents =
        Pattern::segments((Tensor::arange(length, device) / 9).to(DType::i32));
    const auto compute = [&] {
      const Pattern pattern = documents | Pattern::window(length, 3);
      const BlksprsTensor y = softmax(matmul(x, transpose(x)) + x, pattern);
      const Tensor dense = to_dense(adapt_layout(y, 4));
      return numbers_of(attention(dense, dense, dense, pattern));
    };
    std::array<Numbers, kThreads> found;
    on_every_thread([&](int n) { found[n] = compute(); });
    for (const Numbers& result : found) CHECK(result == compute());
  }
}

TEST_CASE("threads never draw the same random numbers") {
  std::array<std::vector<Numbers>, kThreads> draws;
  on_every_thread([&](int n) {
    while (draws[n].size() < 500) draws[n].push_back(numbers_of(Tensor::rand({4})));
  });
  std::set<Numbers> distinct;
  for (const auto& own : draws) distinct.insert(own.begin(), own.end());
  CHECK(distinct.size() == 500 * kThreads);
}

DEVICE_TEST("threads train their own models at once, on a layout that they share") {
  const Enabled deterministic(set_deterministic);
  const Layout layout =
      random_layout({64, 64}, 16, 0.5) | Layout::from_blocks({64, 64}, 16, {{0, 0}});
  const Tensor x = Tensor::randn({2, 64, 64}, device);
  const auto fresh_layer = [&] {
    manual_seed(5);
    nn::SparseLinear layer(layout);
    layer.to(device);
    return layer;
  };
  const auto trained = [&](nn::SparseLinear layer) {
    const Autocast precision(DType::bf16);
    nn::AdamW optimizer(layer.parameters());
    for (int step = 0; step < 10; ++step) {
      optimizer.zero_grad();
      const Tensor y = layer(x);
      mean(pow(attention(y, y, y, layout), 2)).backward();
      optimizer.step();
    }
    return numbers_of(layer.weight().values());
  };
  std::array<Numbers, kThreads> found;
  std::vector<nn::SparseLinear> layers;
  layers.reserve(found.size());
  while (layers.size() < found.size()) layers.push_back(fresh_layer());
  on_every_thread([&](int n) { found[n] = trained(std::move(layers[n])); });
  const Numbers alone = trained(fresh_layer());
  for (const Numbers& weights : found) CHECK(weights == alone);
}

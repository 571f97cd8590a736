// Running out of memory, keeping to one's own, and not creeping.
#include <malloc.h>

#include <sstream>

#include "support/little_memory.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

TEST_CASE("out of host memory: every kind of allocation says so, and the program goes on") {
  const Tensor x = Tensor::ones({1000}).set_requires_grad();
  const Tensor one = Tensor::ones({1, 1});
  const Tensor keys = one.expand({1 << 22, 1});
  const BlksprsTensor block = BlksprsTensor::ones(Layout::full({1, 1}, 1));
  const size_t in_use = memory_stats(Device::cpu()).in_use;
  CHECK_ERROR("out of host memory: asked for 1125899906842624 bytes with " +
                  std::to_string(in_use) + " bytes in use",
              Tensor::empty({1LL << 48}));
  // This much has addresses, so a system that overcommits would grant it.
  CHECK_ERROR("out of host memory", Tensor::empty({int64_t{1} << 43}));
  CHECK_ERROR("to_vector: out of host memory: asked for 2251799813685248 bytes",
              numbers_of(one.expand({1LL << 48, 1})));
  sum(keys).item<int>();  // starts the threads, while there is room for their stacks
  {
    const LittleMemory limit;
    CHECK_ERROR("out of host memory", Layout::full({1 << 15, 1 << 15}, 1));
    CHECK_ERROR("out of host memory", Pattern::causal(1 << 15).layout(1));
    CHECK_ERROR("out of host memory", Pattern::documents({1 << 29}));
    CHECK_ERROR("out of host memory", Layout::from_grid(one.expand({1 << 14, 1 << 14}), 1));
    CHECK_ERROR("out of host memory", sum(one.expand({1 << 28, 1}), 1));
    CHECK_ERROR("out of host memory", rotary(one.expand({1 << 16, 1 << 13})));
    CHECK_ERROR("out of host memory", repeat(block, {1 << 14, 1 << 14}));
    CHECK_ERROR("out of host memory",
                attention(one.expand({64, 1}), keys, keys, Pattern::full(64, keys.size(0))));
    CHECK_ERROR("out of host memory", sum(keys.expand({16, 1 << 22, 1}) * x).backward());
  }
  CHECK(memory_stats(Device::cpu()).in_use == in_use);
  sum(x * 3).backward();
  check_close(x.grad(), Tensor::full({1000}, 3));
}

TEST_CASE("out of host memory: what grows in small steps says so too") {
  const Tensor one = Tensor::ones({1});
  for (const int64_t size : {1, 3000}) {
    const Tensor x = Tensor::ones({size}).set_requires_grad();
    const LittleMemory limit;
    CHECK_ERROR("out of host memory", [&] {
      for (Tensor y = x;;) y = y * x + x * 2;
    }());
  }
  const LittleMemory limit;
  CHECK_ERROR("unbind: out of host memory", unbind(one.expand({1 << 30})));
  CHECK_ERROR("chunk: out of host memory", chunk(one.expand({0}), 1LL << 62));
  CHECK_ERROR("out of host memory", alibi_slopes(1LL << 33));
  CHECK_ERROR("from_vector: out of host memory",
              Tensor::from_vector(std::vector<bool>(1 << 26), {1 << 26}));
  CHECK_ERROR("stack: out of host memory", stack(std::vector(1 << 20, one)));
  CHECK_ERROR("out of host memory", std::ostringstream()
                                        << Pattern::dilated_window(1 << 30, 1 << 29, 2));
  CHECK_ERROR("out of host memory", benchmark([] {}, {.device = Device::cpu(), .rounds = 1 << 30}));
}

TEST_CASE("out of host memory: a layout with too many blocks is refused before it takes any") {
  const BlksprsTensor block = BlksprsTensor::ones(Layout::full({1, 1, 1}, 1));
  const Layout column = Layout::full({1 << 16, 1}, 1);
  const Layout square = Layout::full({1 << 10, 1 << 10}, 1);
  const Layout batch = Layout::from_blocks({1 << 12, 1 << 10, 1 << 10}, 1, {});
  const LittleMemory limit;
  const std::string limit_text = "at most 2147483647 blocks";
  CHECK_ERROR(limit_text, Pattern::full(1 << 20, 1 << 20).layout(16));
  CHECK_ERROR(limit_text, Pattern::dilated_window(1 << 22, 1 << 20, 2).layout(16));
  CHECK_ERROR(limit_text, Layout::full({1 << 16, 1 << 16}, 1));
  CHECK_ERROR(limit_text, Layout::random({1 << 20, 1 << 20}, 1 << 12, 1, 0));
  CHECK_ERROR(limit_text, Layout::product_outer(column, column.transposed()));
  CHECK_ERROR(limit_text, repeat(block, {1, 1 << 16, 1 << 16}));
  CHECK_ERROR(limit_text, square | batch);
}

GPU_TEST("running out of GPU memory in backward gives the cache back, and the program goes on") {
  const Device device = Device::cuda();
  const Tensor x = Tensor::ones({1000}, {.device = device, .requires_grad = true});
  const Tensor y = attach_gradient(
      x, {x}, [&](const Tensor&) { return std::vector{Tensor::empty({1LL << 40}, device)}; });
  empty_cache(device);
  const MemoryStats before = memory_stats(device);
  Tensor::empty({1 << 26}, device);
  REQUIRE(memory_stats(device).reserved > before.reserved + (1 << 27));
  CHECK_ERROR("out of GPU memory: asked for 4398046511104 bytes with " +
                  std::to_string(before.in_use) + " bytes in use",
              y.backward(x.detach()));
  CHECK(memory_stats(device).reserved <= before.reserved);
  CHECK(!x.grad().defined());
  sum(x * 3).backward();
  check_close(x.grad(), Tensor::full({1000}, 3));
}

DEVICE_TEST("a layer norm between guards reads and writes none of them") {
  for (const DType dtype : kFloatTypes) {
    const Tensor memory = Tensor::full({3, 33}, NAN, {dtype, device});
    const auto inside = [&](int n, const Shape& shape) {
      return memory[n].slice(0, 9, 9 + shape.numel()).reshape(shape).copy_(Tensor::randn(shape));
    };
    const std::array inputs{inside(0, {1, 3, 5}), inside(1, {5}), inside(2, {5})};
    const Tensor before = memory.clone();
    const auto f = [](const Tensor& x, const Tensor& w, const Tensor& b) {
      return layer_norm(x, w, b);
    };
    check_ok(check_against_reference(f, inputs[0], inputs[1], inputs[2]));
    check_close(memory, before);
  }
}

DEVICE_TEST("at length: 10,000 training steps, each with a fresh pattern, leave memory flat") {
  nn::TransformerBlock block(8, 1, {.dropout = 0.1, .expansion = 1});
  block.to(device);
  nn::AdamW optimizer(block.parameters());
  const Autocast precision(DType::bf16);
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const Pattern fresh = Layout::top_k(Tensor::rand({2, 2}, device), 1, 4);
      optimizer.zero_grad();
      const Tensor y = block(Tensor::randn({8, 8}, device), fresh | Pattern::window(8, 2));
      mean(y * y).backward();
      nn::clip_grad_norm(block.parameters(), 1);
      optimizer.step();
    }
    synchronize(device);
    return std::pair(memory_stats(device), mallinfo2().uordblks);
  };
  const auto [early, early_heap] = train(2000);  // enough to fill every cache
  const auto [late, late_heap] = train(8000);
  CHECK(late.in_use == early.in_use);
  CHECK(late.reserved == early.reserved);
  CHECK(late_heap < early_heap + 16 * 8000);  // less than malloc's smallest block for each step
}

// Patterns that are made from CUDA tensors, and planned on the GPU.
#include "cuda/attention/plan/planner.hpp"
#include "core/pattern/pattern_node.hpp"
#include "support/cuda_stream.hpp"
#include "support/random_patterns.hpp"

using namespace blksprs;
using namespace blksprs::testing;

GPU_TEST("random patterns of CUDA tensors have the right mask and tile plans") {
  std::mt19937 random(2);
  const cuda::Context context(Device::cuda());
  int planned_on_gpu = 0;
  for (int trial = 0; trial < 280; ++trial) {
    INFO("trial ", trial);
    const Expected expected = random_pattern(random, trial, Device::cuda());
    planned_on_gpu += node_of(expected.pattern).gpu_plans ? 1 : 0;
    check_plans(expected.mask, trial, [&](PlanRows rows, TileShape shape) {
      return cuda::plan_for(context, expected.pattern, rows, shape);
    });
    CHECK(same(expected.pattern.mask(), expected.mask));
  }
  CHECK(planned_on_gpu > 140);
}

GPU_TEST("long patterns have the host's plan where the GPU passes over runs of tiles") {
  constexpr int64_t kLength = 70000;  // over 4,096 tiles of 16
  const cuda::Context context(Device::cuda());
  const Pattern near = Pattern::band(kLength, 40, 40);
  for (const Pattern& pattern :
       {Pattern::documents({500, 16000, 17, 33000, 20483}) & near,
        Pattern::segments((Tensor::arange(kLength) / 90).to(DType::i32)).last_queries(kLength - 5),
        Pattern::global(Tensor::arange(kLength) == 40000) | near,
        Pattern::random_blocks(kLength, 2, 32, 1)}) {
    for (const PlanRows rows : {PlanRows::queries, PlanRows::keys}) {
      // The length and the number of each row, from the longest down.
      const auto lengths_in = [](const TilePlan& plan) {
        return plan.rows.to(Device::cpu()).reshape({-1, 2}).select(1, 1);
      };
      CHECK(same(lengths_in(cuda::plan_for(context, pattern, rows, {16, 16})),
                 lengths_in(tile_plan(pattern, rows, {16, 16}, Device::cpu()))));
    }
  }
}

GPU_TEST("a CUDA mask of any width and alignment gives its own pairs") {
  for (const int64_t keys : {1, 63, 64, 128, 130, 528, 1000}) {
    const Tensor mask = (Tensor::rand({3, 70, keys}) < 0.5) | (Tensor::arange(keys) < 64);
    const Tensor shifted = cat({mask.flatten().slice(0, 0, 1), mask.flatten()}).to(Device::cuda());
    for (const Tensor& placed :
         {mask.to(Device::cuda()), shifted.slice(0, 1, shifted.numel()).reshape(mask.shape())})
      CHECK(same(Pattern::from_mask(placed).mask(), mask));
  }
}

GPU_TEST("a CUDA mask may change inside a captured step") {
  const Device device = Device::cuda();
  const Tensor x = Tensor::randn({2, 300, 64}, {DType::bf16, device});
  const auto attend = [&](const Tensor& mask) {
    return attention(x, x, x, Pattern::from_mask(mask));
  };
  CapturedStep step([&](const std::vector<Tensor>& inputs) { return attend(inputs[0]); });
  for (const int width : {300, 10, 170, 0, 64}) {
    const Tensor mask = (Tensor::arange(300, device) < width).expand({300, 300}).contiguous();
    CHECK(same(step({mask}), attend(mask)));
  }
}

GPU_TEST("fresh patterns never wait for the GPU, and leave no memory behind") {
  constexpr int64_t kLength = 2000;
  const Stream stream;
  const StreamGuard guard(stream);
  const Device device = Device::cuda();
  const Tensor qkv = Tensor::randn({3, 4, 8, kLength, 64}, {DType::bf16, device, true});
  const Tensor at = Tensor::arange(kLength, device);
  const Pattern causal = Pattern::causal(kLength);
  const auto step = [&] {
    const Tensor drawn = Tensor::rand({4, 1}, device);
    const Tensor scores = Tensor::rand({4, 8, 32, 32}, device);
    for (const Pattern& pattern :
         {Pattern::padded((drawn.squeeze(1) * kLength).to(DType::i32), kLength),
          Pattern::segments((at * drawn / 200).to(DType::i64)) & causal,
          Pattern::from_mask(at.unsqueeze(1) - at < drawn[0] * 500),
          Pattern::global(at < drawn * 9) | Pattern::window(kLength, 100),
          Pattern::from_function(
              {4, 1, kLength, kLength},
              [&](const auto& p) { return p.query - p.key < lookup(drawn, p.batch, 0) * 500; }) &
              causal,
          Pattern(Layout::top_k(scores, 4, 64, {4, 8, kLength, kLength}))}) {
      gradients(attention(qkv[0], qkv[1], qkv[2], pattern), {qkv}, qkv[0].detach());
    }
  };
  for (int warm_up = 0; warm_up < 2; ++warm_up) {  // fills the pools of device and pinned memory
    stream.stall();
    step();
    synchronize();
  }
  const size_t before = memory_stats().in_use;
  stream.stall();
  step();
  CHECK(stream.is_stalled());
  CHECK(memory_stats().in_use == before);
}

GPU_TEST("a pattern or a layout that is still being made may be used on another stream") {
  const Tensor at = Tensor::arange(300, Device::cuda());
  const Tensor qkv = Tensor::randn({3, 300, 64}, {DType::f16, Device::cuda()});
  const auto made = [&](const Tensor& x) {
    return Pattern::global(x < 5) |
           Layout::top_k(sin(x.slice(0, 0, 25)).reshape({5, 5}), 2, 64, {300, 300});
  };
  const auto attend = [&](const Pattern& pattern) {
    return attention(qkv[0], qkv[1], qkv[2], pattern);
  };
  const Tensor expected = attend(made(at));
  synchronize();
  const Stream stream;
  Pattern pattern;
  for (int round = 0; round < 2; ++round) {  // the second finds its memory pooled
    const StreamGuard guard(stream);
    stream.stall();
    pattern = {};
    pattern = made(at);
  }
  CHECK(same(attend(pattern), expected));
  CHECK(same(pattern.mask(), made(at.to(Device::cpu())).mask()));
}

GPU_TEST("a length out of range on the GPU is an Error at the next host read") {
  for (const double length : {-1, 41}) {
    const Pattern pattern = Pattern::padded(integers({3, length}).to(Device::cuda()), 40);
    CHECK_ERROR("Pattern::padded: expected an index in [0, 41)", synchronize());
  }
}

GPU_TEST("at scale: a long pattern of CUDA tensors takes memory for its own tiles alone") {
  constexpr int64_t kLength = 1 << 18;
  const Tensor is_global = Tensor::arange(kLength) < 3;
  const Tensor qkv = Tensor::randn({3, kLength, 64}, {DType::bf16, Device::cuda()});
  const TileGuard tile(64);
  const auto attend = [&](const Pattern& global) {
    return attention(qkv[0], qkv[1], qkv[2], global | Pattern::window(kLength, 100));
  };
  const size_t before = memory_stats().in_use;
  const Pattern on_gpu = Pattern::global(is_global.to(Device::cuda()));
  const Tensor out = attend(on_gpu);
  CHECK(memory_stats().in_use - before < size_t{64} << 20);
  CHECK(same(out, attend(Pattern::global(is_global))));
}

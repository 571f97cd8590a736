// Streams, the allocator and the settings. Built only with CUDA, whose runtime it calls.
#include <cuda_runtime_api.h>

#include "support/cuda_stream.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

GPU_TEST("work is ordered on the caller's stream") {
  const Options options{DType::bf16, Device::cuda()};
  const Tensor source = Tensor::randn({2, 200, 64}, options);
  const auto compute = [&](const Tensor& memory) {
    const Tensor q = memory.detach().set_requires_grad();
    const Tensor out = attention(layer_norm(q), source, source, Pattern::causal(200));
    return gradients(sum(matmul(out, source.transpose(1, 2))), {q})[0];
  };
  const Enabled deterministic(set_deterministic);
  const Numbers expected = numbers_of(compute(source));

  const Stream stream;
  const StreamGuard guard(stream);
  const Tensor memory = Tensor::zeros(source.shape(), options);
  compute(memory);  // fills the stream's pool, so that no allocation below waits
  stream.stall();
  REQUIRE(cudaMemcpyAsync(memory.data<void>(), source.data<void>(), source.numel() * 2,
                          cudaMemcpyDeviceToDevice, stream) == cudaSuccess);
  CHECK(numbers_of(compute(memory)) == expected);
}

GPU_TEST("the caller's device memory is used in place, and released once") {
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 41) == cudaSuccess);
  int releases = 0;
  Tensor::from_blob(static_cast<float*>(memory) + 1, {3, 3}, {.device = Device::cuda()}, [&] {
    ++releases;
  }).copy_(values({1, 2, 3}));
  std::array<float, 9> seen{};
  REQUIRE(cudaMemcpy(seen.data(), static_cast<float*>(memory) + 1, 36, cudaMemcpyDeviceToHost) ==
          cudaSuccess);
  CHECK(seen == std::array<float, 9>{1, 2, 3, 1, 2, 3, 1, 2, 3});
  CHECK(releases == 1);
  CHECK(cudaFree(memory) == cudaSuccess);
}

GPU_TEST("memory that another stream still reads is not reused") {
  const Stream stream;
  Tensor x = Tensor::ones({12345}, Device::cuda());
  Tensor copy = Tensor::zeros({12345}, Device::cuda());
  synchronize();
  {
    const StreamGuard guard(stream);
    stream.stall();
    copy.copy_(x);
  }
  const void* address = x.data<void>();
  x = {};
  CHECK(Tensor::zeros({12345}, Device::cuda()).data<void>() != address);
  const StreamGuard guard(stream);
  CHECK(sum(copy).item<int>() == 12345);
}

GPU_TEST("an upload leaves the caller's memory free at once") {
  const Stream stream;
  const StreamGuard guard(stream);
  for (const size_t count : {100, 5'000'000}) {
    std::vector<float> host(count, 1);
    stream.stall();
    const Tensor first = Tensor::from_vector(host, {count}, Device::cuda());
    std::fill(host.begin(), host.end(), 2);
    const Tensor second = Tensor::from_vector(host, {count}, Device::cuda());
    CHECK(sum((first == 1) & (second == 2)).item<size_t>() == count);
  }
}

GPU_TEST("the allocator reuses freed memory and gives it back") {
  const Device device = Device::cuda();
  empty_cache(device);
  const MemoryStats before = memory_stats(device);
  const void* address = Tensor::empty({1 << 25}, device).data<void>();
  CHECK(memory_stats(device).in_use == before.in_use);
  CHECK(memory_stats(device).reserved == before.reserved + (4 << 25));
  const Tensor again = Tensor::empty({1 << 25}, device);
  CHECK(again.data<void>() == address);
  CHECK(sum(isnan(again)).item<int>() == 1 << 25);
  CHECK_ERROR("out of GPU memory: asked for 4398046511104 bytes",
              Tensor::empty({1LL << 40}, device));
  CHECK(memory_stats(device).reserved == before.reserved + (4 << 25));
  CHECK(sum(Tensor::ones({3}, device)).item<int>() == 3);
}

GPU_TEST("TF32 is used only on request") {
  const Tensor a = Tensor::randn({256, 256}, Device::cuda());
  const auto square = [](const Tensor& x) { return matmul(x, x); };
  CHECK(check_against_reference(square, a).max_error < 2e-5);
  const Enabled tf32(set_tf32);
  const CheckReport report = check_against_reference(square, a);
  check_ok(report);
  CHECK(report.max_error > 2e-5);
}

GPU_TEST("an embedding's gradient is bit-identical in deterministic mode") {
  const Enabled deterministic(set_deterministic);
  const Tensor table = Tensor::randn({3, 40}, {.device = Device::cuda(), .requires_grad = true});
  const Tensor ids = (Tensor::rand({5000}, Device::cuda()) * 3).to(DType::i32);
  const Tensor grad = Tensor::randn({5000, 40}, Device::cuda());
  const auto compute = [&] {
    return numbers_of(gradients(embedding(table, ids), {table}, grad)[0]);
  };
  const Numbers first = compute();
  for (int run = 0; run < 10; ++run) CHECK(compute() == first);
  check_ok(check_against_reference([](const Tensor& x, const Tensor& i) { return embedding(x, i); },
                                   table, ids));
}

// Streams of every kind, and captures that the caller begins. Built only with CUDA.
#include <cuda_runtime_api.h>

#include "cuda/runtime/driver.hpp"
#include "support/cuda_stream.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// A graph that is captured as `torch.cuda.graph` does it, in CUDA's strictest mode.
class CallersGraph {
 public:
  CallersGraph(cudaStream_t stream, const std::function<void()>& enqueue) {
    const StreamGuard guard(stream);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    CHECK_NOTHROW(enqueue());
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executable_, graph, 0) == cudaSuccess);
    cudaGraphDestroy(graph);
  }
  ~CallersGraph() { cudaGraphExecDestroy(executable_); }
  CallersGraph(const CallersGraph&) = delete;
  CallersGraph& operator=(const CallersGraph&) = delete;

  void replay() const { REQUIRE(cudaGraphLaunch(executable_, current_stream()) == cudaSuccess); }

 private:
  cudaGraphExec_t executable_ = nullptr;
};

/// Frees a tensor that a stalled stream has yet to read into `copy`, and returns its address.
const void* free_while_in_use(cudaStream_t stream, Tensor& copy, std::atomic<int>& stalls) {
  const StreamGuard guard(stream);
  const Tensor ones = Tensor::ones(copy.shape(), copy.options());
  copy.copy_(ones * 0);  // so that the kernel is loaded, which may wait for the GPU
  stall(stream, stalls);
  copy.copy_(ones);
  return ones.data<void>();
}

std::vector<Tensor> zeros_in_free_blocks(const Shape& shape) {
  std::vector<Tensor> all(4);
  for (Tensor& x : all) x = Tensor::zeros(shape, Device::cuda());
  return all;
}

}  // namespace

GPU_TEST("streams: the caller's graph keeps its temporaries to itself") {
  const Stream stream;
  const StreamGuard guard(stream);
  Tensor x = Tensor::ones({4321}, Device::cuda());
  Tensor y;
  const auto step = [&] { y = (x + 1) * (x + 2); };
  for (int call = 0; call < 2; ++call) step();
  const CallersGraph graph(stream, step);
  const std::vector<Tensor> others = zeros_in_free_blocks(x.shape());
  x.fill_(2);
  graph.replay();
  CHECK(sum(y).item<int>() == 12 * 4321);
  CHECK(sum(cat(others)).item<int>() == 0);
}

GPU_TEST("streams: the caller's graph holds a step of training, with nothing warmed up") {
  const Stream stream;
  const StreamGuard guard(stream);
  const Options options{DType::bf16, Device::cuda()};
  Tensor table = Tensor::randn({50, 64}, options).set_requires_grad();
  const Tensor ids = Tensor::zeros({2, 333}, {DType::i64, options.device});
  const Tensor weight = Tensor::randn({64, 64}, options) / 8;
  const auto step = [&] {
    const Tensor x = matmul(embedding(table, ids), weight);
    const Pattern pattern = Pattern::documents({111, 222}) & Pattern::causal(333);
    const Pattern by_ids = Pattern::segments(ids) | Pattern::window(333, 5);
    const Tensor y = attention(x, x, x, pattern) + attention(x, x, x, by_ids);
    const Tensor sparse = to_dense(to_sparse(y, Layout::random({333, 64}, 2, 16, 7)));
    return gradients(sum(sparse.to(DType::f32)), {table})[0];
  };
  Tensor found;
  const CallersGraph graph(stream, [&] { found = step(); });
  for (int round = 0; round < 2; ++round) {
    ids.detach() = Tensor::rand(ids.shape()) * 50;
    const Tensor expected = step().to(DType::f64);
    empty_cache();
    graph.replay();
    CHECK(sum(pow(found - expected, 2)).item<double>() <
          1e-4 * sum(pow(expected, 2)).item<double>());
  }
}

GPU_TEST("streams: each replay of the caller's graph draws fresh numbers, the same in backward") {
  const Stream stream;
  const StreamGuard guard(stream);
  const Tensor x = Tensor::ones({999}, {.device = Device::cuda(), .requires_grad = true});
  Tensor y;
  Tensor dx;
  const CallersGraph graph(stream, [&] {
    y = dropout(x, 0.5);
    dx = gradients(sum(y), {x})[0];
  });
  graph.replay();
  const Numbers first = numbers_of(y);
  graph.replay();
  CHECK(numbers_of(y) != first);
  CHECK(numbers_of(y) == numbers_of(dx));
}

GPU_TEST("streams: what the caller's graph cannot replay is refused, and the capture goes on") {
  const Stream stream;
  const StreamGuard guard(stream);
  Tensor x = Tensor::ones({4}, {.device = Device::cuda(), .requires_grad = true});
  x.set_grad(x.detach());
  nn::AdamW adam({x});
  nn::SGD fresh({x}, {.momentum = 0.5});
  nn::SGD plain({x}, {.learning_rate = 1});
  CapturedStep step([](const std::vector<Tensor>&) { return Tensor(); });
  const CallersGraph graph(stream, [&] {
    CHECK_ERROR("waits for the GPU", numbers_of(x));
    CHECK_ERROR("waits for the GPU", synchronize());
    CHECK_ERROR("tensor on the CPU", Tensor::ones({4}).to(x.device()));
    CHECK_ERROR("would not count its steps", adam.step());
    CHECK_ERROR("a parameter is new", fresh.step());
    CHECK_ERROR("do not nest", step());
    plain.step();
  });
  for (int replay = 0; replay < 3; ++replay) graph.replay();
  CHECK(numbers_of(x) == Numbers(4, -2));
}

GPU_TEST("streams: the caller's graph gives its memory back when it is gone") {
  const Stream stream;
  const StreamGuard guard(stream);
  const auto reserved = [] {
    empty_cache();
    return memory_stats().reserved;
  };
  constexpr size_t kBytes = 4 << 25;
  const size_t before = reserved();
  {
    const CallersGraph graph(stream, [] { Tensor::ones({kBytes / 4}, Device::cuda()); });
    graph.replay();
    CHECK(reserved() >= kBytes);
  }
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  // CUDA tells of a graph's end from a thread of its own.
  for (int tries = 0; tries < 500 && reserved() > before; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(reserved() <= before);
}

TEST_CASE("streams: each GPU has a current stream of its own") {
  std::array<char, 2> stand_ins{};
  auto* const first = reinterpret_cast<cudaStream_t>(stand_ins.data());
  auto* const second = reinterpret_cast<cudaStream_t>(&stand_ins[1]);
  const StreamGuard outer(first, Device::cuda(1));
  CHECK(current_stream(Device::cuda(0)) == nullptr);
  {
    const StreamGuard inner(second, Device::cuda(2));
    CHECK((current_stream(Device::cuda(1)) == first && current_stream() == second));
    const StreamGuard all(cudaStreamPerThread);
    CHECK(current_stream(Device::cuda(1)) == cudaStreamPerThread);
  }
  CHECK((current_stream(Device::cuda(2)) == nullptr && current_stream() == first));
  CHECK_ERROR("one of the first 64 GPUs", StreamGuard(first, Device::cuda(64)));
}

GPU_TEST("streams: a stream knows its GPU, also while it is captured, and serves no other") {
  const Stream stream;
  CHECK(cuda::owner_of(stream) == 0);
  const CallersGraph graph(stream, [&] { CHECK(cuda::owner_of(stream) == 0); });
  const Tensor x = Tensor::ones({3}, Device::cuda());
  sum(x).item<int>();  // loads the kernel, which may wait for the GPU
  const StreamGuard elsewhere(stream, Device::cuda(1));
  stream.stall();
  CHECK(sum(x).item<int>() == 3);
  CHECK(stream.is_stalled());
}

GPU_TEST("streams: a step on a blocking stream is captured beside work on the default one") {
  const Stream blocking(cudaStreamDefault);
  for (cudaStream_t stream : {cudaStream_t{blocking}, cudaStreamPerThread}) {
    const StreamGuard guard(stream);
    CapturedStep step([&](const std::vector<Tensor>& x) {
      const StreamGuard again(stream);
      const Tensor doubled = x[0] * 2;
      std::thread([] {
        CHECK_NOTHROW(CHECK(sum(Tensor::ones({5}, Device::cuda())).item<int>() == 5));
      }).join();
      return sum(doubled);
    });
    for (int call = 0; call < 3; ++call)
      CHECK(step({Tensor::full({3}, call)}).item<int>() == 6 * call);
  }
}

GPU_TEST("streams: a new thread does not get memory that an old one's stream still reads") {
  Tensor copy = Tensor::zeros({54321}, Device::cuda());
  synchronize();
  std::atomic<int> stalls = 0;
  const void* address = nullptr;
  std::thread([&] { address = free_while_in_use(cudaStreamPerThread, copy, stalls); }).join();
  std::thread([&] {
    const StreamGuard guard(cudaStreamPerThread);
    for (const Tensor& x : zeros_in_free_blocks(copy.shape()))
      CHECK((x.data<void>() != address || stalls == 0));
  }).join();
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(sum(copy).item<int>() == 54321);
}

GPU_TEST("streams: a new stream does not get memory that a destroyed one still reads") {
  Tensor copy = Tensor::zeros({65432}, Device::cuda());
  synchronize();
  std::atomic<int> stalls = 0;
  cudaStream_t old = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&old, cudaStreamNonBlocking) == cudaSuccess);
  const void* address = free_while_in_use(old, copy, stalls);
  cudaStreamDestroy(old);
  const Stream stream;
  const StreamGuard guard(stream);
  for (const Tensor& x : zeros_in_free_blocks(copy.shape()))
    CHECK((x.data<void>() != address || stalls == 0));
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(sum(copy).item<int>() == 65432);
}

// One thread spins for some 5 ms, so that the host has enqueued the whole call before the GPU
// starts on it. Overwriting a buffer several times the size of L2 then evicts the call's inputs.
#include "cuda/runtime/timer.hpp"
#include "cuda/runtime/event.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<int> kSpin("cuda/runtime/timer.cuh", "spin");
const Listed kListed{&kSpin};

}  // namespace

double device_time(const Context& context, const std::function<void()>& call) {
  const Tensor flush = context.allocate({256 << 20}, DType::boolean);
  const Event start(cudaEventDefault);
  const Event end(cudaEventDefault);
  launch(context, kSpin(), {.blocks = 1, .threads = 1}, 10'000'000);
  check(cudaMemsetAsync(context.use(flush), 0, flush.numel(), context.stream()), "benchmark");
  start.record(context);
  call();
  end.record(context);
  return end.milliseconds_since(start);
}

}  // namespace blksprs::cuda

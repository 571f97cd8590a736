#include "cuda/runtime/task_counter.hpp"

#include "core/runtime/cache.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs::cuda {

Tensor task_counter(const Context& context) {
  const auto fresh = [&] { return CachedTensor{context.allocate_zeros({1}, DType::i32)}; };
  auto& counters = per_device<Cache<CachedTensor>>(context);
  // A graph may be replayed on any stream, so it clears a counter of its own.
  if (const ReplaySetup* setup = context.replay_setup())
    return counters.get({0, static_cast<int64_t>(setup->pool)}, fresh).tensor;
  if (context.is_capturing()) return fresh().tensor;
  unsigned long long stream = 0;  // unlike a handle, an id is never reused
  check(cudaStreamGetId(context.stream(), &stream), "cudaStreamGetId");
  return counters.get({static_cast<int64_t>(stream)}, fresh).tensor;
}

}  // namespace blksprs::cuda

#include "cuda/task_counter.hpp"

#include "core/cache.hpp"
#include "core/recording.hpp"
#include "core/tensor_impl.hpp"

namespace blksprs::cuda {

Tensor task_counter(const Context& context) {
  const auto fresh = [&] { return CachedTensor{context.allocate_zeros({1}, DType::i32)}; };
  auto& counters = per_device<Cache<CachedTensor>>(context);
  // A graph may be replayed on any stream, so it clears a counter of its own.
  if (const Recording* recording = context.recording())
    return counters.get({0, static_cast<int64_t>(recording->pool)}, fresh).tensor;
  if (context.is_capturing()) return fresh().tensor;
  unsigned long long stream = 0;  // unlike a handle, an id is never reused
  check(cudaStreamGetId(context.stream(), &stream), "cudaStreamGetId");
  return counters.get({static_cast<int64_t>(stream)}, fresh).tensor;
}

}  // namespace blksprs::cuda

#include "cuda/runtime/task_counter.hpp"

#include "core/runtime/cache.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs::cuda {

Tensor task_counter(const Context& context) {
  const auto fresh = [&] { return CachedTensor{context.allocate_zeros({kCounters}, DType::i32)}; };
  // A graph may be replayed on any stream, so it clears counters of its own.
  const CacheKey key{static_cast<int64_t>(context.pool())};
  return per_device<Cache<CachedTensor>>(context).get(key, fresh).tensor;
}

}  // namespace blksprs::cuda

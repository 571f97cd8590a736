#include "cuda/task_counter.hpp"

#include "core/cache.hpp"
#include "core/tensor_impl.hpp"

namespace blksprs::cuda {

Tensor task_counter(const Context& context) {
  const auto fresh = [&] { return CachedTensor{context.allocate_zeros({1}, DType::i32)}; };
  // A graph may be replayed on any stream, so it clears a counter of its own.
  if (context.is_capturing()) return fresh().tensor;
  unsigned long long stream = 0;  // unlike a handle, an id is never reused
  check(cudaStreamGetId(context.stream(), &stream), "cudaStreamGetId");
  return per_device<Cache<CachedTensor>>(context).get({static_cast<int64_t>(stream)}, fresh).tensor;
}

}  // namespace blksprs::cuda

#include "cuda/runtime/index_faults.hpp"

#include "core/tensor/checks.hpp"

namespace blksprs::cuda {

FaultChannel IndexFaults::channel(const Context& context) {
  const std::lock_guard lock(mutex_);
  if (channel_.record == nullptr) {
    context.synchronize("the first op with indices");  // a capture is refused before any change
    void* claimed = nullptr;
    void* record = nullptr;
    check(cudaMalloc(&claimed, sizeof(int)), "cudaMalloc");
    check(cudaHostAlloc(&record, sizeof(IndexFault), cudaHostAllocMapped), "cudaHostAlloc");
    channel_ = {static_cast<int*>(claimed), static_cast<IndexFault*>(record)};
    reopen(context);
  }
  return channel_;
}

void IndexFaults::rethrow(const Context& context) {
  const std::lock_guard lock(mutex_);
  const volatile IndexFault* record = channel_.record;
  if (record == nullptr || record->op == nullptr) return;
  const IndexFault fault{record->op, record->index, record->position, record->extent};
  reopen(context);
  fail_index(fault.op, fault.index, fault.position, fault.extent);
}

void IndexFaults::reopen(const Context& context) const {
  channel_.record->op = nullptr;
  check(cudaMemsetAsync(channel_.claimed, 0, sizeof(int), context.stream()), "cudaMemsetAsync");
  context.synchronize("synchronize");
}

}  // namespace blksprs::cuda

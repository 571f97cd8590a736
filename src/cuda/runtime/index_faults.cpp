#include "cuda/runtime/index_faults.hpp"

#include "core/expr/formula.hpp"
#include "core/tensor/checks.hpp"
#include "cuda/runtime/callers_graph.hpp"

namespace blksprs::cuda {

FaultChannel IndexFaults::channel(const Context& context) {
  const std::lock_guard lock(mutex_);
  if (channel_.record == nullptr) {
    refuse_capture("the first op with indices", "it waits for the GPU");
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
  if (record == nullptr || record->kind == IndexFault::kNone) return;
  const IndexFault fault{record->kind, record->index, record->position, record->extent, record->op};
  reopen(context);
  if (fault.kind == IndexFault::kDivision) fail_division();
  if (fault.kind == IndexFault::kLookup) fail_lookup(fault.index, fault.position, fault.extent);
  if (fault.kind == IndexFault::kCount) fail_counts(fault.index, fault.position, fault.extent);
  fail_index(fault.op, fault.index, fault.position, fault.extent);
}

void IndexFaults::reopen(const Context& context) const {
  channel_.record->kind = IndexFault::kNone;
  finish_now(context, [&] {
    check(cudaMemsetAsync(channel_.claimed, 0, sizeof(int), current_stream(context.device())),
          "cudaMemsetAsync");
  });
}

}  // namespace blksprs::cuda

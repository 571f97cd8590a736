#include "cuda/runtime/memory/allocator.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs::cuda {
namespace {

/// Waiting for the device is put off until this much memory depends on it.
constexpr size_t kMostQuarantined = 64 << 20;

size_t block_size_for(size_t bytes) {
  const int64_t size = std::max<int64_t>(static_cast<int64_t>(bytes), 1);
  return caching_enabled() ? round_up(size, 512) : size;
}

}  // namespace

class Allocator::DeviceStorage : public Storage {
 public:
  DeviceStorage(Allocator& owner, const Context& context, size_t bytes, uintptr_t pool)
      : owner_(owner), block_(owner.take(context, bytes, pool)) {
    data = block_.data();
    home_stream = pool;
  }
  ~DeviceStorage() override { owner_.give_back(block_, home_stream, crossed_streams); }

 private:
  Allocator& owner_;
  Block block_;
};

Allocator::GraphPool::GraphPool(Allocator& owner, uintptr_t key, uintptr_t heir)
    : owner_(owner), key_(key), heir_(heir) {
  const std::lock_guard lock(owner_.mutex_);
  owner_.graph_pools_.insert(key_);
}

Allocator::GraphPool::~GraphPool() {
  const std::lock_guard lock(owner_.mutex_);
  owner_.graph_pools_.erase(key_);
  owner_.dissolve(key_, heir_);
}

Allocator::CaptureScope::CaptureScope(Allocator& owner, const Context& context) : owner_(owner) {
  const std::lock_guard lock(owner_.mutex_);
  if (owner_.quarantined_bytes_ > 0 && !context.is_capturing()) owner_.end_quarantine();
  ++owner_.captures_;
}

Allocator::CaptureScope::~CaptureScope() {
  const std::lock_guard lock(owner_.mutex_);
  --owner_.captures_;
}

std::shared_ptr<Storage> Allocator::allocate(const Context& context, size_t bytes) {
  std::shared_ptr<Storage> storage =
      std::make_shared<DeviceStorage>(*this, context, bytes, context.pool());
  if (ReplaySetup* setup = context.replay_setup()) setup->note_allocated(storage);
  if (nan_fill_enabled()) {
    check(cudaMemsetAsync(storage->data, kNanByte, bytes, context.stream()), "allocate");
  }
  return storage;
}

std::shared_ptr<Storage> Allocator::allocate_outside_graph(const Context& context, size_t bytes) {
  return std::make_shared<DeviceStorage>(*this, context, bytes, context.stream_key());
}

Allocator::Block Allocator::take(const Context& context, size_t bytes, uintptr_t pool) {
  const std::lock_guard lock(mutex_);
  const bool may_wait = !context.is_capturing();
  if (may_wait) note_stream(context);
  if (may_wait && quarantined_bytes_ > kMostQuarantined) end_quarantine();
  const size_t size = block_size_for(bytes);
  std::optional<Block> cached;
  if (caching_enabled()) cached = pools_.take(size, pool, context.stream_key());
  if (caching_enabled() && !cached) cached = pools_.take(size, pool, kUnowned);
  const Block block = cached ? *cached : take_from_driver(bytes, size, pool, may_wait);
  stats_.in_use += block.size();
  return block;
}

/// A handle that comes back with a new key shows that its old stream is gone, though that stream's
/// work may still run.
void Allocator::note_stream(const Context& context) {
  if (is_default(context.stream())) return;
  thread_local const char this_thread = 0;
  const void* handle = context.stream();
  if (context.stream() == cudaStreamPerThread) handle = &this_thread;
  const uintptr_t key = context.stream_key();
  uintptr_t& last = stream_keys_.try_emplace(handle, key).first->second;
  if (last != key) dissolve(std::exchange(last, key), kUnowned);
}

void Allocator::dissolve(uintptr_t pool, uintptr_t heir) {
  pools_.dissolve(pool, heir, [&](Block block) { quarantine(block); });
}

Allocator::Block Allocator::take_from_driver(size_t bytes, size_t size, uintptr_t pool,
                                             bool may_wait) {
  const RelaxedCaptureMode relaxed;  // another thread may be capturing
  size_t segment_size = caching_enabled() ? BlockPools::segment_size_for(size) : size;
  void* data = nullptr;
  cudaError_t status = cudaMalloc(&data, segment_size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // this failure must not surface at a later call
    if (may_wait) {
      end_quarantine();
      release_free_segments();
    }
    status = cudaMalloc(&data, segment_size = size);
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw OutOfGpuMemory(
        formatted("allocate: out of GPU memory: asked for {} bytes with {} bytes in use", bytes,
                  stats_.in_use));
  }
  check(status, "allocate");
  stats_.reserved += segment_size;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  return pools_.take_from_segment(static_cast<std::byte*>(data), segment_size, size, pool);
}

void Allocator::give_back(Block block, uintptr_t home, bool crossed_streams) {
  const std::lock_guard lock(mutex_);
  stats_.in_use -= block.size();
  const bool may_be_in_use = crossed_streams || block.pool() != home;
  if (caching_enabled() && may_be_in_use && !graph_pools_.contains(block.pool()))
    return quarantine(block);
  pools_.give_back(block);
  if (!caching_enabled()) release_free_segments();
}

void Allocator::quarantine(Block block) {
  quarantine_.push_back(block);
  quarantined_bytes_ += block.size();
}

void Allocator::end_quarantine() {
  if (captures_ > 0) return;
  check(cudaDeviceSynchronize(), "allocate");
  for (const Block block : quarantine_) pools_.give_back(block);
  quarantine_.clear();
  quarantined_bytes_ = 0;
}

void Allocator::release_free_segments() {
  if (captures_ > 0) return;
  const RelaxedCaptureMode relaxed;
  pools_.release_segments([&](uintptr_t pool) { return !graph_pools_.contains(pool); },
                          [&](std::byte* data, size_t size) {
                            cudaFree(data);  // waits; it fails only once CUDA is lost or unloaded
                            stats_.reserved -= size;
                          });
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_reserved = stats_.reserved;
}

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  end_quarantine();
  release_free_segments();
}

}  // namespace blksprs::cuda

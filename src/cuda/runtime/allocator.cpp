#include "cuda/runtime/allocator.hpp"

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
  DeviceStorage(Allocator& owner, size_t bytes, uintptr_t pool, uintptr_t lender)
      : owner_(owner), block_(owner.take(bytes, pool, lender)) {
    data = block_.data();
    home_stream = pool;
  }
  ~DeviceStorage() override { owner_.give_back(block_, crossed_streams); }

 private:
  Allocator& owner_;
  Block block_;
};

Allocator::GraphPool::GraphPool(Allocator& owner, const ReplaySetup& setup)
    : owner_(owner), pool_(setup.pool), heir_(setup.home_stream) {
  const std::lock_guard lock(owner_.mutex_);
  owner_.graph_pools_.insert(pool_);
}

Allocator::GraphPool::~GraphPool() {
  const std::lock_guard lock(owner_.mutex_);
  owner_.graph_pools_.erase(pool_);
  owner_.pools_.dissolve(pool_, heir_, [&](Block block) { owner_.quarantine(block); });
}

Allocator::CaptureScope::CaptureScope(Allocator& owner) : owner_(owner) {
  const std::lock_guard lock(owner_.mutex_);
  if (owner_.quarantined_bytes_ > 0) owner_.end_quarantine();
  ++owner_.captures_;
}

Allocator::CaptureScope::~CaptureScope() {
  const std::lock_guard lock(owner_.mutex_);
  --owner_.captures_;
}

std::shared_ptr<Storage> Allocator::allocate(const Context& context, size_t bytes) {
  ReplaySetup* const setup = context.replay_setup();
  const uintptr_t stream = context.stream_key();
  const uintptr_t pool = setup != nullptr ? setup->pool : stream;
  std::shared_ptr<Storage> storage = std::make_shared<DeviceStorage>(*this, bytes, pool, stream);
  if (setup != nullptr) setup->note_allocated(storage);
  if (nan_fill_enabled()) {
    check(cudaMemsetAsync(storage->data, kNanByte, bytes, context.stream()), "allocate");
  }
  return storage;
}

std::shared_ptr<Storage> Allocator::allocate_outside_graph(const Context& context, size_t bytes) {
  return std::make_shared<DeviceStorage>(*this, bytes, context.stream_key(), context.stream_key());
}

Allocator::Block Allocator::take(size_t bytes, uintptr_t pool, uintptr_t lender) {
  const std::lock_guard lock(mutex_);
  if (quarantined_bytes_ > kMostQuarantined) end_quarantine();
  const size_t size = block_size_for(bytes);
  const auto cached = caching_enabled() ? pools_.take(size, pool, lender) : std::nullopt;
  const Block block = cached ? *cached : take_from_driver(bytes, size, pool);
  stats_.in_use += block.size();
  return block;
}

Allocator::Block Allocator::take_from_driver(size_t bytes, size_t size, uintptr_t pool) {
  size_t segment_size = caching_enabled() ? BlockPools::segment_size_for(size) : size;
  void* data = nullptr;
  cudaError_t status = cudaMalloc(&data, segment_size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // this failure must not surface at a later call
    end_quarantine();
    release_free_segments();
    status = cudaMalloc(&data, segment_size = size);
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail("allocate", "out of GPU memory: asked for {} bytes with {} bytes in use", bytes,
         stats_.in_use);
  }
  check(status, "allocate");
  stats_.reserved += segment_size;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  return pools_.take_from_segment(static_cast<std::byte*>(data), segment_size, size, pool);
}

void Allocator::give_back(Block block, bool crossed_streams) {
  const std::lock_guard lock(mutex_);
  stats_.in_use -= block.size();
  if (caching_enabled() && crossed_streams && !graph_pools_.contains(block.pool()))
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

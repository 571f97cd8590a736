#include "cuda/allocator.hpp"

#include "core/fail.hpp"
#include "core/settings.hpp"
#include "core/shapes.hpp"

namespace blksprs::cuda {
namespace {

/// Waiting for the device is put off until this much memory depends on it.
constexpr size_t kMostQuarantined = 64 << 20;

/// The driver hands out large blocks in pages of 2 MiB anyway.
size_t block_size_for(size_t bytes) {
  if (!caching_enabled()) return std::max<size_t>(bytes, 1);
  return round_up(std::max<int64_t>(static_cast<int64_t>(bytes), 1),
                  bytes > (1 << 20) ? 2 << 20 : 512);
}

}  // namespace

class Allocator::DeviceStorage : public Storage {
 public:
  DeviceStorage(Allocator& owner, size_t bytes, uintptr_t stream)
      : owner_(owner), block_(owner.take(bytes, stream)) {
    data = static_cast<std::byte*>(block_.data);
    home_stream = stream;
  }
  ~DeviceStorage() override { owner_.give_back(block_, crossed_streams); }

 private:
  Allocator& owner_;
  Allocation block_;
};

std::shared_ptr<Storage> Allocator::allocate(const Context& context, size_t bytes) {
  auto storage = std::make_shared<DeviceStorage>(*this, bytes, context.stream_key());
  if (nan_fill_enabled()) {
    check(cudaMemsetAsync(storage->data, kNanByte, bytes, context.stream()), "allocate");
  }
  return storage;
}

Allocator::Allocation Allocator::take(size_t bytes, uintptr_t stream) {
  const std::lock_guard lock(mutex_);
  Allocation block{nullptr, block_size_for(bytes), stream};
  if (quarantined_bytes_ > kMostQuarantined) end_quarantine();
  // A cached block serves if it wastes at most a quarter.
  const auto cached = pools_.lower_bound({stream, block.size});
  if (cached != pools_.upper_bound({stream, block.size + block.size / 4})) {
    block = {cached->second, cached->first.second, stream};
    pools_.erase(cached);
  } else {
    cudaError_t status = cudaMalloc(&block.data, block.size);
    if (status == cudaErrorMemoryAllocation) {
      free_cached();
      status = cudaMalloc(&block.data, block.size);
      cudaGetLastError();  // the first failure must not surface at a later call
    }
    if (status == cudaErrorMemoryAllocation) {
      fail("allocate", "out of GPU memory: asked for {} bytes with {} in use", bytes,
           stats_.in_use);
    }
    check(status, "allocate");
    stats_.reserved += block.size;
    stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  }
  stats_.in_use += block.size;
  return block;
}

void Allocator::give_back(const Allocation& block, bool crossed_streams) {
  const std::lock_guard lock(mutex_);
  stats_.in_use -= block.size;
  if (!caching_enabled()) {
    cudaFree(block.data);  // waits for the device; it can fail only once CUDA is lost or unloaded
    stats_.reserved -= block.size;
  } else if (crossed_streams) {
    quarantine_.push_back(block);
    quarantined_bytes_ += block.size;
  } else {
    pools_.insert({{block.stream, block.size}, block.data});
  }
}

void Allocator::end_quarantine() {
  check(cudaDeviceSynchronize(), "allocate");
  for (const Allocation& block : quarantine_)
    pools_.insert({{block.stream, block.size}, block.data});
  quarantine_.clear();
  quarantined_bytes_ = 0;
}

void Allocator::free_cached() {
  end_quarantine();
  while (!pools_.empty()) {
    const auto block = pools_.extract(pools_.begin());
    stats_.reserved -= block.key().second;
    check(cudaFree(block.mapped()), "empty_cache");
  }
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
  free_cached();
}

}  // namespace blksprs::cuda

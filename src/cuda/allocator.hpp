#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "blksprs/runtime.hpp"
#include "core/storage.hpp"
#include "cuda/context.hpp"

namespace blksprs::cuda {

/// One device's caching, stream-ordered allocator.
///
/// A freed block goes to the pool of the stream that allocated it, where it can be reused at once:
/// later work on that stream runs after whatever still reads it. A block that another stream has
/// used waits in quarantine until the whole device has been synchronised.
class Allocator {
 public:
  std::shared_ptr<Storage> allocate(const Context& context, size_t bytes);
  MemoryStats stats();
  void reset_peak();
  void empty_cache();

 private:
  struct Allocation {
    void* data;
    size_t size;
    uintptr_t stream;
  };
  class DeviceStorage;

  Allocation take(size_t bytes, uintptr_t stream);
  void give_back(const Allocation& block, bool crossed_streams);
  void end_quarantine();
  void free_cached();

  std::mutex mutex_;
  std::multimap<std::pair<uintptr_t, size_t>, void*> pools_;  // by stream, then size
  std::vector<Allocation> quarantine_;
  size_t quarantined_bytes_ = 0;
  MemoryStats stats_;
};

}  // namespace blksprs::cuda

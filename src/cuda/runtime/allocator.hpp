#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "blksprs/runtime.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/storage.hpp"
#include "cuda/runtime/block_pools.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// One device's caching, stream-ordered allocator.
///
/// A freed block goes to the pool of the stream that allocated it, where it can be reused at once:
/// later work on that stream runs after whatever still reads it. A block that another stream has
/// used waits in quarantine until the whole device has been synchronised.
///
/// A captured graph has a pool of its own, since each replay writes the blocks that it freed. It
/// fills that pool from its stream's, so that capturing a step takes no more memory than running
/// it.
class Allocator {
 public:
  /// A captured step's pool, for as long as its graph lives.
  class GraphPool {
   public:
    GraphPool(Allocator& owner, const ReplaySetup& setup);
    ~GraphPool();
    GraphPool(const GraphPool&) = delete;
    GraphPool& operator=(const GraphPool&) = delete;

   private:
    Allocator& owner_;
    uintptr_t pool_;
    uintptr_t heir_;
  };

  /// Waiting for the device would break a capture, so for this scope no thread's allocation does.
  class CaptureScope {
   public:
    explicit CaptureScope(Allocator& owner);
    ~CaptureScope();
    CaptureScope(const CaptureScope&) = delete;
    CaptureScope& operator=(const CaptureScope&) = delete;

   private:
    Allocator& owner_;
  };

  std::shared_ptr<Storage> allocate(const Context& context, size_t bytes);
  /// From the stream's pool, even during a capture.
  std::shared_ptr<Storage> allocate_outside_graph(const Context& context, size_t bytes);
  MemoryStats stats();
  void reset_peak();
  void empty_cache();

 private:
  using Block = BlockPools::Block;
  class DeviceStorage;

  Block take(size_t bytes, uintptr_t pool, uintptr_t lender);
  Block take_from_driver(size_t bytes, size_t size, uintptr_t pool);
  void give_back(Block block, bool crossed_streams);
  void quarantine(Block block);
  void end_quarantine();
  void release_free_segments();

  std::mutex mutex_;
  BlockPools pools_;
  std::set<uintptr_t> graph_pools_;
  int captures_ = 0;
  std::vector<Block> quarantine_;
  size_t quarantined_bytes_ = 0;
  MemoryStats stats_;
};

}  // namespace blksprs::cuda

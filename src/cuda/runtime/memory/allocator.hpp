#pragma once

#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "blksprs/runtime.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/storage.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/memory/block_pools.hpp"

namespace blksprs::cuda {

/// One device's caching, stream-ordered allocator.
///
/// A freed block goes to the pool of the stream that allocated it, where it can be reused at once:
/// later work on that stream runs after whatever still reads it. A block that another stream has
/// used waits in quarantine until the whole device has been synchronised.
///
/// A captured graph has a pool of its own, since each replay writes the blocks that it freed. A
/// CapturedStep fills that pool from its stream's, so that capturing a step takes no more memory
/// than running it.
class Allocator {
 public:
  /// The pool of what streams and graphs have left behind. Any stream may take from it.
  static constexpr uintptr_t kUnowned = std::numeric_limits<uintptr_t>::max();

  /// A graph's pool, for as long as the graph lives. Its blocks then go to the pool `heir`.
  class GraphPool {
   public:
    GraphPool(Allocator& owner, uintptr_t key, uintptr_t heir);
    ~GraphPool();
    GraphPool(const GraphPool&) = delete;
    GraphPool& operator=(const GraphPool&) = delete;

    uintptr_t key() const { return key_; }

   private:
    Allocator& owner_;
    uintptr_t key_;
    uintptr_t heir_;
  };

  /// Waiting for the device would break a capture, so for this scope no thread's allocation does.
  class CaptureScope {
   public:
    CaptureScope(Allocator& owner, const Context& context);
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

  Block take(const Context& context, size_t bytes, uintptr_t pool);
  Block take_from_driver(size_t bytes, size_t size, uintptr_t pool, bool may_wait);
  void give_back(Block block, uintptr_t home, bool crossed_streams);
  void note_stream(const Context& context);
  void dissolve(uintptr_t pool, uintptr_t heir);
  void quarantine(Block block);
  void end_quarantine();
  void release_free_segments();

  std::mutex mutex_;
  BlockPools pools_;
  std::set<uintptr_t> graph_pools_;
  /// The key of the stream that each handle stood for last.
  std::map<const void*, uintptr_t> stream_keys_;
  int captures_ = 0;
  std::vector<Block> quarantine_;
  size_t quarantined_bytes_ = 0;
  MemoryStats stats_;
};

}  // namespace blksprs::cuda

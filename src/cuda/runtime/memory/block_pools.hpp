#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>

namespace blksprs::cuda {

/// Cuts segments of memory into blocks, and joins free neighbours again. Each block belongs to a
/// pool. This only keeps the books: it calls no CUDA.
class BlockPools {
  struct Record {
    size_t size;
    uintptr_t pool;
    bool starts_segment;
    bool is_free = false;
  };
  using Records = std::map<std::byte*, Record>;

 public:
  /// A block in use.
  class Block {
   public:
    std::byte* data() const { return entry_->first; }
    size_t size() const { return entry_->second.size; }
    uintptr_t pool() const { return entry_->second.pool; }

   private:
    friend BlockPools;
    explicit Block(Records::iterator entry) : entry_(entry) {}
    Records::iterator entry_;
  };

  /// How large a new segment should be, for a block of `size`.
  static size_t segment_size_for(size_t size);

  /// The best fit among the free blocks of `pool` and of `lender`. It then belongs to `pool`.
  std::optional<Block> take(size_t size, uintptr_t pool, uintptr_t lender);
  /// From the start of a new segment.
  Block take_from_segment(std::byte* data, size_t segment_size, size_t size, uintptr_t pool);
  void give_back(Block block);

  /// Moves every block of a pool to `heir`. The free ones count as taken, and go to `receive`.
  void dissolve(uintptr_t pool, uintptr_t heir, const std::function<void(Block)>& receive);
  /// Forgets each segment that is all free in a pool that it `may_leave`, and calls `release` on
  /// it.
  void release_segments(const std::function<bool(uintptr_t pool)>& may_leave,
                        const std::function<void(std::byte*, size_t)>& release);

 private:
  using Key = std::tuple<uintptr_t, size_t, std::byte*>;  // pool, size, address
  using FreeList = std::map<Key, Records::iterator>;

  static Key key_of(Records::iterator entry) {
    return {entry->second.pool, entry->second.size, entry->first};
  }
  void list_as_free(Records::iterator entry);
  FreeList::iterator best_fit(size_t size, uintptr_t pool);
  Block trimmed(Records::iterator entry, size_t size);
  bool ends_segment(Records::iterator entry);

  Records records_;
  FreeList free_;
  /// Saves most pairs of `take` and `give_back` a call to malloc.
  FreeList::node_type spare_node_;
};

}  // namespace blksprs::cuda

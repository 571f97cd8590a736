#include "cuda/runtime/memory/block_pools.hpp"

#include <algorithm>
#include <utility>

#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs::cuda {
namespace {

/// Up to this size a block is a segment of its own: the driver packs those itself.
constexpr size_t kSmall = 1 << 20;
/// Larger ones come in whole pages, so those of a few pages share a segment.
constexpr int64_t kPage = 2 << 20;
constexpr size_t kSharedSegment = 20 << 20;
/// Cutting a larger block would let a small tensor keep much memory from the driver.
constexpr size_t kLargestCut = 64 << 20;

}  // namespace

size_t BlockPools::segment_size_for(size_t size) {
  if (size <= kSmall) return size;
  return size <= kSharedSegment / 2 ? kSharedSegment : round_up(static_cast<int64_t>(size), kPage);
}

BlockPools::FreeList::iterator BlockPools::best_fit(size_t size, uintptr_t pool) {
  const size_t most =
      size <= kSmall ? std::min(size + size / 4, kSmall) : std::max(size + size / 4, kLargestCut);
  const auto found = free_.lower_bound({pool, size, nullptr});
  const bool fits =
      found != free_.end() && get<0>(found->first) == pool && get<1>(found->first) <= most;
  return fits ? found : free_.end();
}

std::optional<BlockPools::Block> BlockPools::take(size_t size, uintptr_t pool, uintptr_t lender) {
  auto found = best_fit(size, pool);
  if (lender != pool) {
    const auto lent = best_fit(size, lender);
    if (found == free_.end() || (lent != free_.end() && get<1>(lent->first) < get<1>(found->first)))
      found = lent;
  }
  if (found == free_.end()) return std::nullopt;
  const auto entry = found->second;
  spare_node_ = free_.extract(found);
  entry->second.pool = pool;
  entry->second.is_free = false;
  return trimmed(entry, size);
}

BlockPools::Block BlockPools::take_from_segment(std::byte* data, size_t segment_size, size_t size,
                                                uintptr_t pool) {
  return trimmed(records_.emplace(data, Record{segment_size, pool, true}).first, size);
}

BlockPools::Block BlockPools::trimmed(Records::iterator entry, size_t size) {
  Record& record = entry->second;
  if (record.size - size > kSmall) {
    const Record rest{record.size - size, record.pool, false};
    record.size = size;
    give_back(Block(records_.emplace(entry->first + size, rest).first));
  }
  return Block(entry);
}

bool BlockPools::ends_segment(Records::iterator entry) {
  const auto next = std::next(entry);
  return next == records_.end() || next->second.starts_segment;
}

void BlockPools::give_back(Block block) {
  auto entry = block.entry_;
  if (block.size() <= kSmall) return list_as_free(entry);
  const auto can_join = [pool = block.pool()](Records::iterator other) {
    return other->second.is_free && other->second.pool == pool;
  };
  const auto absorb_next = [&] {
    entry->second.size += std::next(entry)->second.size;
    records_.erase(std::next(entry));
  };
  if (!ends_segment(entry) && can_join(std::next(entry))) {
    free_.erase(key_of(std::next(entry)));
    absorb_next();
  }
  if (!entry->second.starts_segment && can_join(std::prev(entry))) {
    free_.erase(key_of(--entry));
    absorb_next();
  }
  list_as_free(entry);
}

void BlockPools::list_as_free(Records::iterator entry) {
  entry->second.is_free = true;
  if (spare_node_.empty()) {
    free_.emplace(key_of(entry), entry);
    return;
  }
  spare_node_.key() = key_of(entry);
  spare_node_.mapped() = entry;
  free_.insert(std::move(spare_node_));
}

void BlockPools::dissolve(uintptr_t pool, uintptr_t heir,
                          const std::function<void(Block)>& receive) {
  for (auto entry = records_.begin(); entry != records_.end(); ++entry) {
    Record& record = entry->second;
    if (record.pool != pool) continue;
    if (record.is_free) free_.erase(key_of(entry));
    record.pool = heir;
    if (std::exchange(record.is_free, false)) receive(Block(entry));
  }
}

void BlockPools::release_segments(const std::function<bool(uintptr_t)>& may_leave,
                                  const std::function<void(std::byte*, size_t)>& release) {
  for (auto next = records_.begin(); next != records_.end();) {
    const auto entry = next++;
    const auto [data, record] = *entry;
    if (!record.is_free || !record.starts_segment || !ends_segment(entry) ||
        !may_leave(record.pool))
      continue;
    free_.erase(key_of(entry));
    records_.erase(entry);
    release(data, record.size);
  }
}

}  // namespace blksprs::cuda

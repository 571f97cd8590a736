#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "core/runtime/host_memory.hpp"

namespace blksprs {

/// Identifies an immutable object in cache keys. Unlike an address, an id is never reused.
inline int64_t fresh_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

/// Ids and parameters; unused entries stay 0.
using CacheKey = std::array<int64_t, 6>;

/// A thread-safe map that forgets its least recently used values beyond a number and a size.
/// A value reports its size with `bytes()`, unless it is a plain number.
template <class Value>
class Cache {
 public:
  /// The value under `key`, from `make()` if there is none. `make` may use the cache itself.
  template <class Make>
  Value get(const CacheKey& key, Make make) {
    std::unique_lock lock(mutex_);
    if (!index_.contains(key)) {
      lock.unlock();
      Value value = in_host_memory("allocate", "a table of blocks or tiles", make);
      lock.lock();
      if (!index_.contains(key)) insert(key, std::move(value));
    }
    entries_.splice(entries_.begin(), entries_, index_.at(key));
    return entries_.front().value;
  }

  std::optional<Value> find(const CacheKey& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    return found == index_.end() ? std::nullopt : std::optional(found->second->value);
  }

 private:
  static constexpr size_t kMostEntries = 1024;
  static constexpr size_t kMostBytes = size_t{256} << 20;
  /// Kept whatever their size, or large tables that one step uses in turn would evict each other.
  static constexpr size_t kFewestEntries = 8;

  struct Entry {
    CacheKey key;
    Value value;
  };

  static size_t bytes_of(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      return 0;
    } else {
      return value.bytes();
    }
  }

  void insert(const CacheKey& key, Value value) {
    bytes_ += bytes_of(value);
    while (entries_.size() >= (bytes_ > kMostBytes ? kFewestEntries : kMostEntries)) {
      bytes_ -= bytes_of(entries_.back().value);
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({key, std::move(value)});
    index_[key] = entries_.begin();
  }

  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::map<CacheKey, typename std::list<Entry>::iterator> index_;
  size_t bytes_ = 0;
};

/// One number for a list of them, such as a shape, that is too long for a key.
inline int64_t id_of_list(std::span<const int64_t> numbers) {
  static Cache<int64_t> ids;
  int64_t id = 0;
  for (const int64_t number : numbers) id = ids.get({id, number}, fresh_id);
  return id;
}

}  // namespace blksprs

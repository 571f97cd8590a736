#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace blksprs {

/// Memory that tensors share. Each back end derives from it to free what it allocated.
struct Storage {
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// Called before work uses it that is neither ordered on its home stream nor captured.
  virtual void note_other_stream(uintptr_t /*key*/) {}

  std::byte* data = nullptr;
  /// Counts in-place writes, so that a Saved tensor notices them.
  std::atomic<uint64_t> version = 0;
  /// The caller's memory, from `from_blob`: never reused for another result.
  bool borrowed = false;
  bool writable = true;
  /// It was made by a capture that failed, so nothing has written it.
  bool is_abandoned = false;
  /// The CUDA stream or graph that allocated it, and whether any other stream has used it.
  uintptr_t home_stream = 0;
  std::atomic<bool> crossed_streams = false;
};

}  // namespace blksprs

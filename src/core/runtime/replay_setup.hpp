// A graph replays a step's GPU work alone. A ReplaySetup holds the rest: what the host must check
// and do before each replay, and the memory that must outlive them.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "blksprs/runtime.hpp"
#include "blksprs/tensor.hpp"
#include "core/runtime/philox.cuh"
#include "core/runtime/varying.cuh"
#include "core/tensor/storage.hpp"

namespace blksprs {

/// A key for a memory pool that is no stream's.
uintptr_t fresh_pool_key();

class ReplaySetup {
 public:
  /// Makes a set-up this thread's current one, for work on the current stream.
  class Scope {
   public:
    explicit Scope(ReplaySetup& setup);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  explicit ReplaySetup(Device target);
  ReplaySetup(const ReplaySetup&) = delete;
  ReplaySetup& operator=(const ReplaySetup&) = delete;

  /// May be null.
  static ReplaySetup* current();

  /// `check` throws if a replay would be wrong. All checks come before all actions.
  void require(std::function<void()> check) { checks_.push_back(std::move(check)); }
  void before_each_replay(std::function<void()> action) { actions_.push_back(std::move(action)); }
  void check() const;
  void prepare_replay() const;

  /// Device memory that `write` fills, through a host buffer, before each replay.
  Tensor refilled(size_t bytes, std::function<void(void*)> write);
  /// Device memory that holds these bytes from the first replay on.
  Tensor constant(const void* host, size_t bytes);
  /// Memory that the graph will not use for anything else, so that it can be filled beforehand.
  Tensor allocate_outside(const Shape& shape, DType dtype) const;

  /// For memory from outside, which the graph uses.
  void keep(const std::shared_ptr<Storage>& storage) { kept_.insert(storage); }
  bool keeps(const std::shared_ptr<Storage>& storage) const { return kept_.contains(storage); }
  /// For memory of the graph's own.
  void note_allocated(const std::shared_ptr<Storage>& storage) { allocated_.push_back(storage); }
  /// After a capture that failed: whatever it left in other hands will never be written.
  void abandon() const;

  const Device device;
  /// The key of the stream on which the first replay will run.
  const int64_t home_stream;
  /// The key of the graph's memory pool, which no stream has.
  const uintptr_t pool;
  /// The stream on which the step was called, and the one that is captured in its place.
  CUstream_st* const callers_stream;
  CUstream_st* stream = nullptr;
  /// In device memory, the generator's state as a replay begins; and the offsets that it takes from
  /// there.
  const RandomStream::Start* generator = nullptr;
  uint64_t random_ops = 0;

 private:
  std::vector<std::function<void()>> checks_;
  std::vector<std::function<void()>> actions_;
  std::unordered_set<std::shared_ptr<Storage>> kept_;
  std::vector<std::weak_ptr<Storage>> allocated_;
};

/// Throws, with the reason why an op cannot be captured.
[[noreturn]] void fail_capture(std::string_view op, std::string_view reason);

/// The same, if this thread is capturing a step.
void refuse_capture(std::string_view op, std::string_view reason);

/// The same, also if the caller is capturing the device's stream into a graph of their own.
void refuse_any_capture(Device device, std::string_view op, std::string_view reason);

/// Calls `action` now or, if this thread is capturing a step, before each replay.
void in_each_step(std::function<void()> action);

/// compute(0), compute(1), ...: now or, if this thread is capturing a step, before each replay.
template <class T>
std::vector<Varying<T>> varying(size_t count, const std::function<T(size_t)>& compute) {
  std::vector<Varying<T>> all(count);
  ReplaySetup* const setup = ReplaySetup::current();
  if (setup == nullptr) {
    for (size_t n = 0; n < count; ++n) all[n].value = compute(n);
  } else if (count > 0) {
    const Tensor memory = setup->refilled(count * sizeof(T), [=](void* host) {
      for (size_t n = 0; n < count; ++n) static_cast<T*>(host)[n] = compute(n);
    });
    for (size_t n = 0; n < count; ++n) all[n].replayed = static_cast<T*>(memory.data<void>()) + n;
  }
  return all;
}

}  // namespace blksprs

#pragma once

#include <deque>
#include <map>
#include <string>

#include "blksprs/profiler.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/wall_clock.hpp"

namespace blksprs {

/// What a Profiler has gathered. While it lives, it is its thread's current one.
class detail::OpTimings {
 public:
  explicit OpTimings(Device device);
  ~OpTimings();
  OpTimings(const OpTimings&) = delete;
  OpTimings& operator=(const OpTimings&) = delete;

  /// May be null.
  static OpTimings* current();

  /// A call may take several such stretches, one after the other, which share its `id`.
  void begin(const std::string& name, uint64_t id);
  void end() noexcept;
  /// Counts between `begin` and `end` alone.
  void add_bytes(size_t bytes);

  std::vector<OpProfile> ops();
  std::vector<KernelProfile> kernels() const;

  /// Counts a launch for the current one's running op, if there is one.
  static void note_kernel(std::string_view name);

  /// Keeps this thread's launches out of the counts, for a scope.
  class Trials {
   public:
    Trials();
    ~Trials();
    Trials(const Trials&) = delete;
    Trials& operator=(const Trials&) = delete;
  };

 private:
  using Call = std::pair<const OpProfile*, uint64_t>;
  struct Stretch {
    OpProfile* op;
    std::unique_ptr<Stopwatch> stopwatch;
  };
  /// Reads the oldest stopwatches, until `kept` are left.
  void settle(size_t kept);

  Device device_;
  const DeviceRuntime& runtime_;
  OpTimings* outer_;
  std::map<std::string, OpProfile> ops_;
  /// By op and kernel.
  std::map<std::pair<std::string, std::string>, int64_t> launches_;
  std::deque<Stretch> unread_;
  bool is_running_ = false;
  Call last_call_{};
  WallClock host_clock_;
};

}  // namespace blksprs

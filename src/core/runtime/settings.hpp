// The state behind the public guards and switches.
#pragma once

#include <atomic>
#include <optional>
#include <utility>

#include "blksprs/dtype.hpp"
#include "blksprs/runtime.hpp"

namespace blksprs {

/// All that the scope guards have set on one thread, apart from streams, which no later work
/// inherits.
struct ThreadSettings {
  /// These, for work that is done again later. The search for NaN belongs to the moment, so it
  /// comes from `now`.
  ThreadSettings resumed_within(const ThreadSettings& now) const;

  /// NoGrad.
  bool records_graph = true;
  std::optional<DType> autocast{};
  /// NoValidation.
  bool validates = true;
  /// A TileGuard's rows, or 0.
  int tile = 0;
  /// DetectAnomaly.
  bool detects_nan = false;
  /// False during steps whose NaN a later step may discard.
  bool results_are_final = true;
};

ThreadSettings& thread_settings();

/// Replaces this thread's settings, for a scope.
class SettingsScope {
 public:
  explicit SettingsScope(const ThreadSettings& settings)
      : previous_(std::exchange(thread_settings(), settings)) {}
  ~SettingsScope() { thread_settings() = previous_; }
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;

 private:
  ThreadSettings previous_;
};

/// False when BLKSPRS_PLAIN_MEMORY is set: caching and NaN-filling would blind a sanitizer.
bool caching_enabled();
bool nan_fill_enabled();

/// True when BLKSPRS_MMA_SYNC is set. Tests change it, to reach both families of kernels in one
/// run.
std::atomic<bool>& mma_sync_forced();

/// A byte that makes a NaN of every floating type.
constexpr int kNanByte = 0xFF;

}  // namespace blksprs

#include "core/runtime/settings.hpp"

#include <cstdlib>
#include <string_view>

#include "blksprs/arguments.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {
namespace {

std::atomic<bool> deterministic = false;
std::atomic<bool> tf32 = false;
std::atomic<bool> nan_fill = false;
std::atomic<bool> autotuning = true;

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace

ThreadSettings& thread_settings() {
  thread_local ThreadSettings settings;
  return settings;
}

ThreadSettings ThreadSettings::resumed_within(const ThreadSettings& now) const {
  ThreadSettings resumed = *this;
  resumed.detects_nan = now.detects_nan;
  resumed.results_are_final = now.results_are_final;
  return resumed;
}

void set_deterministic(bool enabled) { deterministic = enabled; }
bool is_deterministic() { return deterministic; }
void set_tf32(bool enabled) { tf32 = enabled; }
bool tf32_enabled() { return tf32; }
void set_nan_fill(bool enabled) { nan_fill = enabled; }
bool nan_fill_enabled() { return nan_fill && caching_enabled(); }
void set_autotuning(bool enabled) { autotuning = enabled; }
bool autotuning_enabled() { return autotuning; }

bool caching_enabled() {
  static const bool enabled = !is_set("BLKSPRS_PLAIN_MEMORY");
  return enabled;
}

std::atomic<bool>& mma_sync_forced() {
  static std::atomic<bool> forced = is_set("BLKSPRS_MMA_SYNC");
  return forced;
}

NoValidation::NoValidation() : previous_(std::exchange(thread_settings().validates, false)) {}
NoValidation::~NoValidation() { thread_settings().validates = previous_; }
bool validation_enabled() { return thread_settings().validates; }

TileGuard::TileGuard(int rows) : previous_(thread_settings().tile) {
  if (rows != 0 && rows < 16) fail("TileGuard", "expected 16 rows or more, or 0, got {}", rows);
  thread_settings().tile = rows;
}
TileGuard::~TileGuard() { thread_settings().tile = previous_; }

}  // namespace blksprs

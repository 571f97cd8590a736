#include "core/runtime/op_timings.hpp"

#include <algorithm>
#include <utility>

namespace blksprs::detail {
namespace {

thread_local OpTimings* current_timings = nullptr;
thread_local int open_trials = 0;

}  // namespace

OpTimings::OpTimings(Device device)
    : device_(device),
      runtime_(backend(device).runtime),
      outer_(std::exchange(current_timings, this)) {}

OpTimings::~OpTimings() {
  // One on the heap may end before a later one does.
  OpTimings** link = &current_timings;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

OpTimings* OpTimings::current() { return current_timings; }

void OpTimings::begin(const std::string& name, uint64_t id) {
  constexpr size_t kMostUnread = 4096;  // more than CUDA queues, so that reading never waits
  settle(kMostUnread);
  OpProfile& op = ops_.try_emplace(name, OpProfile{name}).first->second;
  if (last_call_ != Call(&op, id)) ++op.calls;
  last_call_ = {&op, id};
  unread_.push_back({&op, runtime_.start_stopwatch(device_, name)});
  is_running_ = true;
  host_clock_ = {};
}

void OpTimings::end() noexcept {
  host_clock_.stop();
  unread_.back().op->host_ms += host_clock_.milliseconds();
  unread_.back().stopwatch->stop();
  is_running_ = false;
}

void OpTimings::add_bytes(size_t bytes) {
  if (is_running_) unread_.back().op->bytes += bytes;
}

void OpTimings::note_kernel(std::string_view name) {
  OpTimings* timings = current_timings;
  if (timings == nullptr || !timings->is_running_ || open_trials > 0) return;
  ++timings->launches_[{timings->unread_.back().op->name, std::string(name)}];
}

OpTimings::Trials::Trials() { ++open_trials; }
OpTimings::Trials::~Trials() { --open_trials; }

std::vector<KernelProfile> OpTimings::kernels() const {
  std::vector<KernelProfile> all;
  all.reserve(launches_.size());
  for (const auto& [names, count] : launches_) all.push_back({names.first, names.second, count});
  return all;
}

void OpTimings::settle(size_t kept) {
  for (; unread_.size() > kept; unread_.pop_front())
    unread_.front().op->device_ms += unread_.front().stopwatch->milliseconds();
}

std::vector<OpProfile> OpTimings::ops() {
  settle(is_running_ ? 1 : 0);
  std::vector<OpProfile> all;
  all.reserve(ops_.size());
  for (const auto& [name, op] : ops_) all.push_back(op);
  std::sort(all.begin(), all.end(),
            [](const OpProfile& a, const OpProfile& b) { return a.device_ms > b.device_ms; });
  return all;
}

}  // namespace blksprs::detail

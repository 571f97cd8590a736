#include "blksprs/profiler.hpp"

#include <ostream>

#include "core/runtime/fail.hpp"
#include "core/runtime/op_timings.hpp"

namespace blksprs {

Profiler::Profiler(Device device) : timings_(std::make_unique<detail::OpTimings>(device)) {}
Profiler::Profiler(std::ostream& out, Device device) : Profiler(device) { out_ = &out; }

Profiler::~Profiler() {
  try {
    if (out_ != nullptr) *out_ << *this;
  } catch (const std::exception&) {
    return;  // the stream has its own error state, and a lost GPU throws again at its next use
  }
}

std::vector<OpProfile> Profiler::ops() const { return timings_->ops(); }
std::vector<KernelProfile> Profiler::kernels() const { return timings_->kernels(); }

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  std::vector<OpProfile> rows = profiler.ops();
  OpProfile total{"total"};
  for (const OpProfile& op : rows) {
    total.calls += op.calls;
    total.device_ms += op.device_ms;
    total.host_ms += op.host_ms;
    total.bytes += op.bytes;
  }
  rows.push_back(total);
  const std::vector<KernelProfile> kernels = profiler.kernels();

  const auto ratio = [](double a, double b) { return b > 0 ? a / b : 0; };
  out << formatted("{:<28}{:>8}{:>12}{:>7}{:>12}{:>12}{:>8}\n", "op", "calls", "device ms", "share",
                   "host ms", "MB", "GB/s");
  for (const OpProfile& op : rows) {
    const double megabytes = static_cast<double>(op.bytes) / 1e6;
    out << formatted("{:<28}{:>8}{:>12.3f}{:>6.1f}%{:>12.3f}{:>12.1f}{:>8.0f}\n", op.name, op.calls,
                     op.device_ms, 100 * ratio(op.device_ms, total.device_ms), op.host_ms,
                     megabytes, ratio(megabytes, op.device_ms));
    for (const KernelProfile& kernel : kernels) {
      if (kernel.op == op.name) out << formatted("{:>36}  {}\n", kernel.launches, kernel.name);
    }
  }
  return out;
}

}  // namespace blksprs

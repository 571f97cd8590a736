// Autograd's scope guards.
#include "blksprs/autograd.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"

namespace blksprs {

NoGrad::NoGrad() : previous_(std::exchange(thread_settings().records_graph, false)) {}
NoGrad::~NoGrad() { thread_settings().records_graph = previous_; }
bool grad_enabled() { return thread_settings().records_graph; }

Autocast::Autocast(std::optional<DType> dtype) : previous_(thread_settings().autocast) {
  if (dtype && (!is_floating(*dtype) || *dtype == DType::f64)) {
    fail("Autocast", "expected f32, f16 or bf16, got {}", *dtype);
  }
  thread_settings().autocast = dtype;
}
Autocast::~Autocast() { thread_settings().autocast = previous_; }
std::optional<DType> autocast_dtype() { return thread_settings().autocast; }

DetectAnomaly::DetectAnomaly() : previous_(std::exchange(thread_settings().detects_nan, true)) {}
DetectAnomaly::~DetectAnomaly() { thread_settings().detects_nan = previous_; }
bool anomaly_detection_enabled() { return thread_settings().detects_nan; }

}  // namespace blksprs

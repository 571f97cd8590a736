// The per-thread scope guards.
#include "autograd/modes.hpp"

#include <utility>

#include "blksprs/autograd.hpp"
#include "core/fail.hpp"

namespace blksprs {
namespace {

thread_local bool recording = true;
thread_local std::optional<DType> autocast_to;

}  // namespace

NoGrad::NoGrad() : previous_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = previous_; }
WithGrad::WithGrad() : previous_(std::exchange(recording, true)) {}
WithGrad::~WithGrad() { recording = previous_; }
bool grad_enabled() { return recording; }

Autocast::Autocast(std::optional<DType> dtype) : previous_(autocast_to) {
  if (dtype && (!is_floating(*dtype) || *dtype == DType::f64)) {
    fail("Autocast", "expected f32, f16 or bf16, got {}", *dtype);
  }
  autocast_to = dtype;
}
Autocast::~Autocast() { autocast_to = previous_; }
std::optional<DType> autocast_dtype() { return autocast_to; }

}  // namespace blksprs

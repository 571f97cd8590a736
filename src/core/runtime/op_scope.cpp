#include "core/runtime/op_scope.hpp"

#include "core/runtime/op_timings.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/read_log.hpp"

namespace blksprs {
namespace {

thread_local OpCall outermost;
thread_local uint64_t calls_made = 0;

}  // namespace

OpScope::OpScope(OpCall call, bool is_backward) {
  if (call.name.empty() || !outermost.name.empty()) return;
  if (call.id == 0) call.id = ++calls_made;
  timings_ = detail::OpTimings::current();
  if (timings_ != nullptr)
    timings_->begin(std::string(call.name) + (is_backward ? " backward" : ""), call.id);
  outermost = call;
  is_outermost_ = true;
}

OpScope::~OpScope() {
  if (timings_ != nullptr) timings_->end();
  if (is_outermost_) outermost = {};
}

OpCall OpScope::current() { return outermost; }

void OpScope::count(const Tensor& x) {
  detail::OpTimings* timings = detail::OpTimings::current();
  if (timings == nullptr || !x.defined()) return;
  size_t bytes = element_size(x.dtype());
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (x.strides()[axis] != 0 || x.shape()[axis] == 0) bytes *= x.shape()[axis];
  }
  timings->add_bytes(bytes);
}

void OpScope::read(const Tensor& x) const {
  if (ReplaySetup::current() != nullptr && x.defined() && x.device().is_cpu())
    refuse_capture(outermost.name, "replays would not read a tensor on the CPU");
  ReadLog::note(x);
  if (timings_ != nullptr) count(x);
}

}  // namespace blksprs

#include "core/runtime/replay_setup.hpp"

#include <limits>

#include "core/kernels/backend.hpp"
#include "core/runtime/cache.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

thread_local ReplaySetup* current_setup = nullptr;

}  // namespace

uintptr_t fresh_pool_key() { return std::numeric_limits<uintptr_t>::max() - fresh_id(); }

ReplaySetup::Scope::Scope(ReplaySetup& setup) {
  setup.stream = current_stream(setup.device);
  current_setup = &setup;
}

ReplaySetup::Scope::~Scope() { current_setup = nullptr; }

ReplaySetup::ReplaySetup(Device target)
    : device(target),
      home_stream(backend(target).runtime.stream_key(target)),
      pool(fresh_pool_key()),
      callers_stream(current_stream(target)) {}

ReplaySetup* ReplaySetup::current() { return current_setup; }

void ReplaySetup::check() const {
  for (const auto& each : checks_) each();
}

void ReplaySetup::prepare_replay() const {
  for (const auto& action : actions_) action();
}

Tensor ReplaySetup::refilled(size_t bytes, std::function<void(void*)> write) {
  Tensor memory = allocate_outside({bytes}, DType::boolean);
  before_each_replay([memory, write = std::move(write)] {
    std::vector<std::byte> host(bytes_of(memory));
    write(host.data());
    backend(memory.device()).runtime.upload(host.data(), memory);
  });
  return memory;
}

Tensor ReplaySetup::constant(const void* host, size_t bytes) {
  Tensor memory = allocate_outside({bytes}, DType::boolean);
  const auto* first = static_cast<const std::byte*>(host);
  before_each_replay([memory, waiting = std::vector(first, first + bytes)]() mutable {
    if (!waiting.empty()) backend(memory.device()).runtime.upload(waiting.data(), memory);
    waiting = {};
  });
  return memory;
}

Tensor ReplaySetup::allocate_outside(const Shape& shape, DType dtype) const {
  const size_t bytes = shape.numel() * element_size(dtype);
  return tensor_over(backend(device).runtime.allocate_outside_graph(device, bytes), shape,
                     contiguous_strides(shape), dtype, device);
}

void ReplaySetup::abandon() const {
  for (const auto& memory : allocated_) {
    if (const auto storage = memory.lock()) storage->is_abandoned = true;
  }
}

void fail_capture(std::string_view op, std::string_view reason) {
  fail(op, "cannot be captured, because {}", reason);
}

void refuse_capture(std::string_view op, std::string_view reason) {
  if (current_setup != nullptr) fail_capture(op, reason);
}

void refuse_any_capture(Device device, std::string_view op, std::string_view reason) {
  refuse_capture(op, reason);
  if (backend(device).runtime.caller_captures(device)) fail_capture(op, reason);
}

void in_each_step(std::function<void()> action) {
  if (current_setup == nullptr) return action();
  current_setup->before_each_replay(std::move(action));
}

}  // namespace blksprs

#include "core/tensor/read_log.hpp"

#include <utility>

#include "core/runtime/fail.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

thread_local ReadLog* innermost_log = nullptr;

}  // namespace

void Versions::add(const Tensor& x) {
  const auto& storage = impl_of(x).storage;
  versions_.try_emplace(storage, Version{storage->version, x.shape()});
}

void Versions::check() const {
  for_each([](const std::shared_ptr<Storage>&, const Shape& shape, bool has_changed) {
    if (has_changed)
      fail("backward", "a tensor of shape {} was changed in place after a checkpoint used it",
           shape);
  });
}

void Versions::for_each(
    const std::function<void(const std::shared_ptr<Storage>&, const Shape&, bool)>& f) const {
  for (const auto& [memory, version] : versions_) {
    if (const auto storage = memory.lock())
      f(storage, version.shape, storage->version != version.number);
  }
}

ReadLog::ReadLog(Versions& versions)
    : versions_(versions), outer_(std::exchange(innermost_log, this)) {}

ReadLog::~ReadLog() { innermost_log = outer_; }

void ReadLog::note(const Tensor& x) {
  if (!x.defined()) return;
  for (ReadLog* log = innermost_log; log != nullptr; log = log->outer_) log->versions_.add(x);
}

}  // namespace blksprs

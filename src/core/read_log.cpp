#include "core/read_log.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace blksprs {
namespace {

thread_local ReadLog* innermost_log = nullptr;

}  // namespace

void Versions::add(const Tensor& x) {
  const auto& storage = impl_of(x).storage;
  versions_.try_emplace(storage, Version{storage->version, x.shape()});
}

void Versions::check() const {
  for (const auto& [memory, version] : versions_) {
    const auto storage = memory.lock();
    if (storage && storage->version != version.number) {
      fail("backward", "a tensor of shape {} was changed in place after a checkpoint used it",
           version.shape);
    }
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

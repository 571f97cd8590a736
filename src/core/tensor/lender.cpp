#include "core/tensor/lender.hpp"

#include <utility>

#include "core/kernels/backend.hpp"

namespace blksprs {
namespace {

thread_local const Lender* innermost = nullptr;

}  // namespace

Lender::Lender(Device device)
    : device_(device), stream_(current_stream(device)), outer_(std::exchange(innermost, this)) {}

Lender::~Lender() { innermost = outer_; }

std::shared_ptr<Storage> Lender::storage_for(const Shape& shape, DType dtype, Device device) {
  const Lender* const own = innermost;
  if (own == nullptr || own->device_ != device || own->stream_ != current_stream(device)) return {};
  std::shared_ptr<Storage> storage = own->lend(shape.numel() > 1 ? shape : Shape{1}, dtype);
  storage->home_stream = backend(device).runtime.stream_key(device);
  return storage;
}

}  // namespace blksprs

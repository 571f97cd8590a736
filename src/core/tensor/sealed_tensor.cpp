#include "core/tensor/sealed_tensor.hpp"

#include "core/kernels/backend.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {

SealedTensor::SealedTensor(const Tensor& tensor) : state_(std::make_shared<State>()) {
  state_->tensor = tensor;
  state_->await_filled = backend(tensor.device()).runtime.fence(tensor.device());
}

Tensor SealedTensor::on(Device device) const {
  state_->await_filled();
  return state_->tensor.device() == device ? state_->tensor : copy_to(state_->tensor, device);
}

Tensor SealedTensor::kept_on(Device device) const {
  if (state_->tensor.device() == device) return on(device);
  const CacheKey key{device.index(), backend(device).runtime.stream_key(device)};
  return state_->copies.get(key, [&] { return CachedTensor{on(device)}; }).tensor;
}

const Tensor& SealedTensor::host() const {
  std::call_once(state_->downloaded, [&] { state_->host = on(Device::cpu()); });
  return state_->host;
}

}  // namespace blksprs

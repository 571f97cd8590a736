// Stands in for nccl.cpp in a build without NCCL.
#include "core/kernels/channel.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {

std::unique_ptr<Channel> cuda_channel(Device device, const Membership& /*membership*/) {
  fail("ProcessGroup", "cannot send tensors on {}: blksprs was built without NCCL", device);
}

}  // namespace blksprs

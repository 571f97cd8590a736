// Stands in for the CUDA back end in a build without it.
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {

bool cuda_available() { return false; }

const Backend& cuda_backend(int index) {
  fail("Device::cuda", "cannot use cuda:{}: blksprs was built without CUDA", index);
}

}  // namespace blksprs

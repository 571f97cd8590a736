#include <cuda_runtime_api.h>

#include <string>

#include "core/fail.hpp"
#include "cuda/kernels.hpp"

namespace blksprs {
namespace {

/// What the driver reports, asked once. Without a driver that is a reason, not a failure.
struct Gpus {
  Gpus() {
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) {
      count = 0;
      problem = cudaGetErrorString(status);
      return;
    }
    int major = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    if (major < 8) count = 0;
    problem = major < 8 ? "the GPU is older than compute capability 8.0"
                        : formatted("this machine has {} GPU(s)", count);
  }

  int count = 0;
  std::string problem;
};

const Gpus& gpus() {
  static const Gpus found;
  return found;
}

}  // namespace

bool cuda_available() { return gpus().count > 0; }

const Backend& cuda_backend(int index) {
  if (index >= gpus().count) fail("Device::cuda", "cannot use cuda:{}: {}", index, gpus().problem);
  using namespace cuda;
  static const Backend kernels{
      device_runtime(),    attention_kernels(), block_kernels(),           elementwise_kernels(),
      indexing_kernels(),  layout_kernels(),    matmul_kernels(),          norm_kernels(),
      optimizer_kernels(), random_kernels(),    reduction_kernels(),       rotary_kernels(),
      softmax_kernels(),   sorting_kernels(),   sparse_indexing_kernels(), sparse_matmul_kernels(),
      sparse_row_kernels()};
  return kernels;
}

}  // namespace blksprs

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "core/runtime/fail.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/driver.hpp"

namespace blksprs {
namespace {

/// What the driver reports, asked once. Without a driver that is a reason, not a failure.
struct Gpus {
  Gpus() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) count = 0;
    why_no_more = status == cudaSuccess ? formatted("this machine has {} GPU(s)", count)
                                        : cudaGetErrorString(status);
    for (int index = 0; index < count; ++index) {
      cudaDeviceGetAttribute(&major_versions.emplace_back(), cudaDevAttrComputeCapabilityMajor,
                             index);
    }
  }

  /// Empty if that GPU can be used.
  std::string_view problem(int index) const {
    if (index >= std::ssize(major_versions)) return why_no_more;
    return major_versions[index] < 8 ? "it is older than compute capability 8.0" : "";
  }

  std::vector<int> major_versions;
  std::string why_no_more;
};

const Gpus& gpus() {
  static const Gpus found;
  return found;
}

}  // namespace

bool cuda_available() { return gpus().problem(0).empty(); }

int gpu_count() { return static_cast<int>(gpus().major_versions.size()); }

std::optional<int> gpu_of_stream(CUstream_st* stream) {
  if (cuda::is_built_in(stream) || gpus().major_versions.size() < 2) return {};
  return cuda::owner_of(stream);
}

const Backend& cuda_backend(int index) {
  if (const std::string_view problem = gpus().problem(index); !problem.empty())
    fail("Device::cuda", "cannot use cuda:{}: {}", index, problem);
  using namespace cuda;
  static const Backend kernels{
      device_runtime(),        attention_kernels(), block_kernels(),
      elementwise_kernels(),   fusion_kernels(),    grouped_kernels(),
      indexing_kernels(),      layout_kernels(),    matmul_kernels(),
      norm_kernels(),          optimizer_kernels(), random_kernels(),
      reduction_kernels(),     rotary_kernels(),    selection_kernels(),
      softmax_kernels(),       sorting_kernels(),   sparse_indexing_kernels(),
      sparse_matmul_kernels(), sparse_row_kernels()};
  return kernels;
}

}  // namespace blksprs

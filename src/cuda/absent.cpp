// Stands in for the CUDA back end in a build without it.
#include "blksprs/kernel_cache.hpp"
#include "core/kernels/attention/attention.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {

bool cuda_available() { return false; }

const Backend& cuda_backend(int index) {
  fail("Device::cuda", "cannot use cuda:{}: blksprs was built without CUDA", index);
}

int gpu_count() { return 0; }

std::optional<int> gpu_of_stream(CUstream_st*) { return {}; }

KernelCounts kernel_counts() { return {}; }

void precompile_kernels(std::string_view, const std::function<bool(std::string_view)>&) {
  fail("precompile_kernels", "blksprs was built without CUDA");
}

void precompile_problem(std::string_view, const AttentionProblem&,
                        const std::function<bool(std::string_view)>&) {
  fail("precompile_attention", "blksprs was built without CUDA");
}

}  // namespace blksprs

#include "cuda/runtime/launch.hpp"

#include <climits>

#include "core/runtime/fail.hpp"

namespace blksprs::cuda {
namespace {

constexpr size_t kDefaultSharedLimit = 48 * 1024;

/// Makes a kernel ready for all the shared memory that there is, once for each thread and device.
/// Returns whether it was compiled for a GPU on which it can wait for the kernel before it.
bool prepare(const Context& context, const void* kernel) {
  thread_local std::map<std::pair<int, const void*>, bool> prepared;
  const std::pair key(context.device().index(), kernel);
  if (const auto found = prepared.find(key); found != prepared.end()) return found->second;
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel), "launch");
  const int room = context.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                   static_cast<int>(compiled.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room), "launch");
  return prepared[key] = compiled.ptxVersion >= 90;
}

}  // namespace

void enqueue(const Context& context, const void* kernel, const Grid& grid, void** arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT_MAX) fail("launch", "the tensors need {} blocks, too many", grid.blocks);
  if (grid.shared_bytes > kDefaultSharedLimit) prepare(context, kernel);
  // Graphs have taken early launches since CUDA 12.3.
  const bool starts_early = grid.may_start_early && prepare(context, kernel) &&
                            (CUDART_VERSION >= 12030 || !context.is_capturing());
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(grid.blocks, grid.layers), grid.threads, grid.shared_bytes, context.stream(), &early,
      starts_early ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch");
}

}  // namespace blksprs::cuda

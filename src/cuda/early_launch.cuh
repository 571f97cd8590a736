// From sm_90 on, a short kernel can be launched while the one before it runs, and wait inside.
#pragma once

#include "cuda/launch.cuh"

namespace blksprs::cuda {

/// A kernel calls this first, so that an early launch may follow it.
__device__ inline void allow_early_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A kernel that is launched early calls this before it touches memory.
__device__ inline void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// As `launch`, without dynamic shared memory.
template <class... Parameters>
void launch_early(const Context& context, void (*kernel)(Parameters...), const Grid& grid,
                  std::type_identity_t<Parameters>... arguments) {
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel), "launch");
  // Code for an older GPU would not wait.
  if (compiled.ptxVersion < 90 || grid.blocks == 0 || grid.blocks > INT_MAX)
    return launch(context, kernel, grid, arguments...);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(grid.blocks, grid.layers), grid.threads, 0, context.stream(), &early, 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch");
}

}  // namespace blksprs::cuda

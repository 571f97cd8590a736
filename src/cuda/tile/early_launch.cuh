// From sm_90 on, a kernel can be launched while the one before it runs, and wait inside. That hides
// the gap between short kernels.
#pragma once

#include "cuda/runtime/launch.cuh"

namespace blksprs::cuda {

/// A kernel that is launched early calls this before it touches global memory. It waits for the
/// kernel before, and lets the next one be launched.
__device__ inline void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class... Parameters>
void launch_early(const Context& context, void (*kernel)(Parameters...), Grid grid,
                  std::type_identity_t<Parameters>... arguments) {
  grid.may_start_early = true;
  launch(context, kernel, grid, arguments...);
}

}  // namespace blksprs::cuda

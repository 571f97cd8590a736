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

template <class... Parameters>
void launch_early(const Context& context, void (*kernel)(Parameters...), Grid grid,
                  std::type_identity_t<Parameters>... arguments) {
  grid.may_start_early = true;
  launch(context, kernel, grid, arguments...);
}

}  // namespace blksprs::cuda

// From sm_90 on, a kernel can be launched while the one before it runs, and wait inside. That hides
// the gap between short kernels.
#pragma once

#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

/// A kernel that is launched early calls this before it touches global memory. It waits for the
/// kernel before, and lets the next one be launched.
__device__ inline void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace blksprs::cuda

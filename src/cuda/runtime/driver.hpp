// The calls that CUDA's runtime API lacks. They are looked up, because linking the driver would
// keep programs from starting on a machine without one.
#pragma once

#include <cuda.h>

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

struct Driver {
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  CUresult (*current_device)(CUdevice*);
  CUresult (*context_of_stream)(CUstream, CUcontext*);
  decltype(&cuGetErrorString) error_string;
  decltype(&cuModuleLoadData) load_module;
  decltype(&cuModuleGetFunction) find_function;
  decltype(&cuFuncSetAttribute) set_attribute;
  decltype(&cuOccupancyMaxActiveBlocksPerMultiprocessor) count_resident;
  decltype(&cuLaunchKernelEx) launch;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
};

/// Ready to be called on this thread, for the context's device.
const Driver& driver(const Context& context);

/// The index of the GPU on which a stream was created. The stream may be capturing.
int owner_of(cudaStream_t stream);

/// Throws an Error unless one of those calls succeeded.
void check(CUresult status, std::string_view what);

}  // namespace blksprs::cuda

#include "cuda/runtime/driver.hpp"

#include "core/runtime/fail.hpp"

namespace blksprs::cuda {
namespace {

/// Converts to whichever function pointer it initialises.
struct EntryPoint {
  template <class Function>
  operator Function*() const {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream), name);
#else
    check(cudaGetDriverEntryPoint(name, &function, cudaEnableLegacyStream), name);
#endif
    if (function == nullptr) fail(name, "expected a driver for CUDA 12 or later");
    return reinterpret_cast<Function*>(function);
  }

  const char* name;
};

const Driver& functions() {
  static const Driver found{
      EntryPoint{"cuCtxGetCurrent"},    EntryPoint{"cuCtxPushCurrent"},
      EntryPoint{"cuCtxPopCurrent"},    EntryPoint{"cuCtxGetDevice"},
      EntryPoint{"cuStreamGetCtx"},     EntryPoint{"cuGetErrorString"},
      EntryPoint{"cuModuleLoadData"},   EntryPoint{"cuModuleGetFunction"},
      EntryPoint{"cuFuncSetAttribute"}, EntryPoint{"cuOccupancyMaxActiveBlocksPerMultiprocessor"},
      EntryPoint{"cuLaunchKernelEx"},   EntryPoint{"cuTensorMapEncodeTiled"}};
  return found;
}

}  // namespace

const Driver& driver(const Context& context) {
  const Driver& found = functions();
  // A thread that has not called CUDA yet has no current context, which the driver needs.
  CUcontext current = nullptr;
  if (found.current_context(&current) != CUDA_SUCCESS || current == nullptr)
    check(cudaSetDevice(context.device().index()), "cudaSetDevice");
  return found;
}

int owner_of(cudaStream_t stream) {
  constexpr auto kOp = "StreamGuard";
  const Driver& cuda = functions();
  CUcontext context = nullptr;
  CUdevice device = 0;
  check(cuda.context_of_stream(stream, &context), kOp);
  check(cuda.push_context(context), kOp);
  const CUresult status = cuda.current_device(&device);
  check(cuda.pop_context(&context), kOp);
  check(status, kOp);
  return device;
}

void check(CUresult status, std::string_view what) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  functions().error_string(status, &reason);
  fail(what, "CUDA error: {}", reason != nullptr ? reason : "unknown");
}

}  // namespace blksprs::cuda

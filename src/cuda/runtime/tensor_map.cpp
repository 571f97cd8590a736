#include "cuda/runtime/tensor_map.hpp"

#include <array>
#include <limits>

#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs::cuda {
namespace {

/// Linking the driver would keep programs from starting on a machine without one.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr auto kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), kName);
#endif
  if (function == nullptr) fail(kName, "expected a driver for CUDA 12 or later");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap tensor_map(const Context& context, const Tensor& x, TileShape box) {
  static const auto encode = find_encoder();
  constexpr int kAxes = 4;  // from the innermost
  std::array<cuuint64_t, kAxes> extents{1, 1, 1, 1};
  std::array<cuuint64_t, kAxes> strides{16, 16, 16, 16};  // any aligned one serves an extent of 1
  for (int axis = 0; axis < x.dim(); ++axis) {
    extents.at(axis) = x.size(-1 - axis);
    if (extents[axis] > 1) strides[axis] = 2 * x.strides()[x.dim() - 1 - axis];
  }
  const std::array<cuuint32_t, kAxes> sides{static_cast<cuuint32_t>(box.cols),
                                            static_cast<cuuint32_t>(box.rows), 1, 1};
  const std::array<cuuint32_t, kAxes> steps{1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = box.cols == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : box.cols == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                      : CU_TENSOR_MAP_SWIZZLE_32B;
  // A thread that has not called CUDA yet has no current context, which the driver needs.
  check(cudaSetDevice(context.device().index()), "cudaSetDevice");
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kAxes, context.use(x), extents.data(),
             &strides[1], sides.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("tensor_map", "CUDA error {} for shape {} with strides {}", static_cast<int>(status),
         x.shape(), x.strides());
  }
  return map;
}

void expect_tma_stores(const Tensor& out) {
  if (!caching_enabled() && out.defined()) fill(out, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace blksprs::cuda

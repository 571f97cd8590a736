#include "cuda/runtime/tensor_map.hpp"

#include <array>
#include <limits>

#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/runtime/driver.hpp"

namespace blksprs::cuda {

TensorMap tensor_map(const Context& context, const Tensor& x, TileShape box) {
  constexpr int kAxes = 4;  // from the innermost
  std::array<cuuint64_t, kAxes> extents{1, 1, 1, 1};
  std::array<cuuint64_t, kAxes> strides{16, 16, 16, 16};  // any aligned one serves an extent of 1
  const Shape& shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const size_t own = shape.size() - 1 - axis;
    extents.at(axis) = shape[own];
    if (extents[axis] > 1) strides[axis] = 2 * x.strides()[own];
  }
  const std::array<cuuint32_t, kAxes> sides{static_cast<cuuint32_t>(box.cols),
                                            static_cast<cuuint32_t>(box.rows), 1, 1};
  const std::array<cuuint32_t, kAxes> steps{1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = box.cols == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : box.cols == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                      : CU_TENSOR_MAP_SWIZZLE_32B;
  TensorMap map;
  static_assert(sizeof(map) == sizeof(CUtensorMap));
  const CUresult status = driver(context).encode_tensor_map(
      reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, kAxes, context.use(x),
      extents.data(), &strides[1], sides.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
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

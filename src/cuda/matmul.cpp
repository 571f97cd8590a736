// c[n] = a[n] b[n], by cuBLAS. That library is column-major, so it is asked for cᵀ = bᵀ aᵀ.
//
// Tiling: cuBLAS chooses. Transposed and broadcast operands are read in place.
#include "core/kernels/matmul.hpp"

#include <climits>
#include <optional>

#include "core/copy.hpp"
#include "core/types.hpp"
#include "cuda/context.hpp"
#include "cuda/cublas.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

/// A stack of matrices as cuBLAS reads their transposes.
struct Matrices {
  Tensor tensor;
  cublasOperation_t operation;
  int leading_dimension;
};

/// The distance between lines of `length` adjacent elements, if x is laid out so along `axis`.
std::optional<int> line_stride(const Tensor& x, int axis) {
  const int other = 3 - axis;
  const int64_t length = x.size(axis);
  const int64_t stride = x.size(other) == 1 ? length : x.strides()[other];
  if ((length > 1 && x.strides()[axis] != 1) || stride < length || stride > INT_MAX) return {};
  return static_cast<int>(stride);
}

Matrices matrices_of(const Tensor& x) {
  if (const auto stride = line_stride(x, 2)) return {x, CUBLAS_OP_N, *stride};
  if (const auto stride = line_stride(x, 1)) return {x, CUBLAS_OP_T, *stride};
  return matrices_of(copy_of(x, x.dtype()));
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::f64) return CUDA_R_64F;
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t arithmetic_for(DType dtype) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && tf32_enabled() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

class Matmul : public MatmulKernels {
  Tensor multiply(const Tensor& left, const Tensor& right) const override {
    const auto extent = [](const Tensor& x, int axis) {
      if (x.size(axis) > INT_MAX) fail("matmul", "expected extents below 2^31, got {}", x.shape());
      return static_cast<int>(x.size(axis));
    };
    const int batch = extent(left, 0);
    const int rows = extent(left, 1);
    const int depth = extent(left, 2);
    const int cols = extent(right, 2);

    Context context(left.device());
    const Matrices a = matrices_of(left);
    const Matrices b = matrices_of(right);
    Tensor c = context.allocate({batch, rows, cols}, left.dtype());
    const cudaDataType_t type = data_type(c.dtype());
    const auto batch_stride = [&](const Tensor& x) { return batch == 1 ? 0 : x.strides()[0]; };
    with_float_type(c.dtype(), [&]<class T>(T zero) {
      const T one = 1;
      check(cublasGemmStridedBatchedEx(
                context.cublas(), b.operation, a.operation, cols, rows, depth, &one,
                context.use(b.tensor), type, b.leading_dimension, batch_stride(b.tensor),
                context.use(a.tensor), type, a.leading_dimension, batch_stride(a.tensor), &zero,
                context.use(c), type, cols, batch_stride(c), batch, arithmetic_for(c.dtype()),
                CUBLAS_GEMM_DEFAULT),
            "matmul");
    });
    return c;
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const Matmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda

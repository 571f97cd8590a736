// The ways in which CUDA multiplies dense matrices. See MatmulKernels for the arguments.
#pragma once

#include "core/kernels/dense/matmul.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Writes the contiguous `out`, unless cuBLAS has no kernel for this epilogue.
bool multiply_by_cublas(const Context& context, const Tensor& a, const Tensor& b,
                        const Epilogue& epilogue, const Tensor& out);

/// Whether the product is over before cuBLAS would have chosen a kernel for it.
bool is_small_product(const Tensor& a, const Tensor& out);
void multiply_small(const Context& context, const Tensor& a, const Tensor& b,
                    const Epilogue& epilogue, const Tensor& out);

/// Whether it is a single row times weights in f16 or bf16. From two rows on, cuBLAS is as fast.
bool is_one_row(const Tensor& a, const Tensor& b);
void multiply_one_row(const Context& context, const Tensor& a, const Tensor& b,
                      const Epilogue& epilogue, const Tensor& out);

namespace hopper {
/// For x [m, k] and a result of `cols` columns.
bool can_fuse_gelu(const Tensor& x, int64_t cols);
Activations gelu_of_product(const Context& context, const Tensor& x, const Tensor& weight,
                            const Tensor& bias, bool for_backward);
Tensor product_times_gelu_slope(const Context& context, const Tensor& dy, const Tensor& weight,
                                const Tensor& before);
}  // namespace hopper

}  // namespace blksprs::cuda

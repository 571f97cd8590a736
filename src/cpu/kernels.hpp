// The CPU's implementation of each kernel family.
#pragma once

#include "core/kernels/backend.hpp"

namespace blksprs::cpu {

const DeviceRuntime& device_runtime();
const AttentionKernels& attention_kernels();
const BlockKernels& block_kernels();
const ElementwiseKernels& elementwise_kernels();
const FusionKernels& fusion_kernels();
const GroupedKernels& grouped_kernels();
const IndexingKernels& indexing_kernels();
const LayoutKernels& layout_kernels();
const MatmulKernels& matmul_kernels();
const NormKernels& norm_kernels();
const OptimizerKernels& optimizer_kernels();
const RandomKernels& random_kernels();
const ReductionKernels& reduction_kernels();
const RotaryKernels& rotary_kernels();
const SelectionKernels& selection_kernels();
const SoftmaxKernels& softmax_kernels();
const SortingKernels& sorting_kernels();
const SparseIndexingKernels& sparse_indexing_kernels();
const SparseMatmulKernels& sparse_matmul_kernels();
const SparseRowKernels& sparse_row_kernels();

}  // namespace blksprs::cpu

// Each kernel family is an interface, declared in kernels/, that both back ends implement.
// Kernels trust their arguments, know nothing of the graph, and accept any strides and empty
// tensors unless they say otherwise. The tensors that they return are contiguous.
#pragma once

#include <optional>

#include "blksprs/device.hpp"
#include "core/kernels/device_runtime.hpp"

namespace blksprs {

class AttentionKernels;
class BlockKernels;
class ElementwiseKernels;
class FusionKernels;
class GroupedKernels;
class IndexingKernels;
class LayoutKernels;
class MatmulKernels;
class NormKernels;
class OptimizerKernels;
class RandomKernels;
class ReductionKernels;
class RotaryKernels;
class SelectionKernels;
class SoftmaxKernels;
class SortingKernels;
class SparseIndexingKernels;
class SparseMatmulKernels;
class SparseRowKernels;

struct Backend {
  const DeviceRuntime& runtime;
  const AttentionKernels& attention;
  const BlockKernels& blocks;
  const ElementwiseKernels& elementwise;
  const FusionKernels& fusion;
  const GroupedKernels& grouped;
  const IndexingKernels& indexing;
  const LayoutKernels& layouts;
  const MatmulKernels& matmul;
  const NormKernels& norm;
  const OptimizerKernels& optimizer;
  const RandomKernels& random;
  const ReductionKernels& reduction;
  const RotaryKernels& rotary;
  const SelectionKernels& selection;
  const SoftmaxKernels& softmax;
  const SortingKernels& sorting;
  const SparseIndexingKernels& sparse_indexing;
  const SparseMatmulKernels& sparse_matmul;
  const SparseRowKernels& sparse_rows;
};

const Backend& cpu_backend();
/// Throws, saying why, if there is no such GPU. A build without CUDA swaps the file that defines
/// this, `gpu_count`, `gpu_of_stream` and `cuda_available`.
const Backend& cuda_backend(int index);
int gpu_count();
/// The index of the one GPU that a stream belongs to; none if it can stand for every GPU there is.
std::optional<int> gpu_of_stream(CUstream_st* stream);

inline const Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : cuda_backend(device.index());
}

}  // namespace blksprs

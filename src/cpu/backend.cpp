#include "cpu/kernels.hpp"

namespace blksprs {

const Backend& cpu_backend() {
  using namespace cpu;
  static const Backend kernels{
      device_runtime(),        attention_kernels(), block_kernels(),
      elementwise_kernels(),   fusion_kernels(),    grouped_kernels(),
      indexing_kernels(),      layout_kernels(),    matmul_kernels(),
      norm_kernels(),          optimizer_kernels(), random_kernels(),
      reduction_kernels(),     rotary_kernels(),    selection_kernels(),
      softmax_kernels(),       sorting_kernels(),   sparse_indexing_kernels(),
      sparse_matmul_kernels(), sparse_row_kernels()};
  return kernels;
}

}  // namespace blksprs

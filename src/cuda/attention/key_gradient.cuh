// Where a pass by keys puts dK or dV. Heads that share k and v add theirs to common sums.
#pragma once

#include "cuda/tile/matrix_stack.cuh"

namespace blksprs::cuda {

template <class T = void>
struct KeyGradient {
  /// A warp's rows, from a key and a column on.
  template <class Tile>
  __device__ void write(uint32_t head, int key, const Tile& rows, int col = 0) const {
    if (group > 1) [[unlikely]]
      return add_fragments(sums_of(head).from(key, col), rows);
    write_fragments(result[head].from(key, col), rows);
  }

  /// The same, faster. It may overwrite the first 16 rows of `staging`.
  template <class Staging, class Tile>
  __device__ void write_through(Staging staging, uint32_t head, int key, const Tile& rows,
                                int col) const {
    if (group > 1) [[unlikely]]
      return add_fragments(sums_of(head).from(key, col), rows);
    staging.write_through(0, rows, result[head].from(key, col));
  }

  __device__ auto sums_of(uint32_t head) const {
    return sums[head / group * copies + head % group % copies];
  }

  MatrixStack<T> result;
  /// Each group has `copies` of them.
  MatrixStack<ComputeType<T>> sums;
  uint32_t group;
  uint32_t copies;
};

}  // namespace blksprs::cuda

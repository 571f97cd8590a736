// How the threads of a fused function's kernel share out its elements.
#pragma once

#include "core/kernels/dense/fusion.hpp"
#include "cuda/dense/fusion/arguments.cuh"

namespace blksprs::cuda {

/// An input, an output or a sum, in that order.
struct Array {
  bool has_columns() const { return access > Access::row; }

  DType dtype = DType::f32;
  Access access = Access::none;
  /// For a sum: whether threads add up the rows that they step through.
  bool accumulates = false;
  void* data = nullptr;
  /// For the call's shape.
  Shape strides{};
};

/// Axes of the call's shape that all arrays can take as one.
struct Axis {
  int64_t extent = 1;
  /// Of those, or -1 if there is none.
  int innermost = -1;
  int outermost = -1;
};

/// What the kernel is specialised on. It has no padding, so that its bytes can be a key.
struct RowForm {
  int axes;
  int pack_width = 1;
  int packs = 1;
  /// The launch bounds. With 0 blocks, the compiler picks the number of registers.
  int threads = kBlockThreads;
  int blocks = 0;
  /// Of a block that has turned inputs.
  int turned_rows = 0;
  Lanes lanes = Lanes::in_warp;
  /// If the rows are ragged, the array with which the packs are aligned; else -1.
  int aligned_with = -1;
  /// Whether a thread has only one piece of a row, which stays in its registers.
  bool is_held = true;
  bool steps = false;
  int16_t real_bytes = 0;
};

class RowTiling {
 public:
  RowTiling(const FusedCall& call, int multiprocessors);

  int64_t stride(const Array& array, const Axis& axis) const {
    return axis.innermost < 0 ? 0 : array.strides[axis.innermost];
  }
  int64_t row_count() const;
  bool writes_columns() const;
  /// Lets `groups` rows of threads step along the first axis. Then allocates the sums.
  std::vector<Tensor> allocate_sums(const FusedCall& call, int64_t groups);

  std::vector<Array> arrays;
  Axis columns;
  /// The innermost first. There is at least one.
  std::vector<Axis> rows;
  RowForm form{};
  int lanes = 1;
  int rows_in_block = 1;
  int64_t pieces = 1;
  int64_t splits = 1;

 private:
  void merge_axes(const FusedCall& call, bool keeps_rows);
  bool put_adjacent_rows_first();
  void choose_steps();
  void choose_packs(bool may_be_ragged);
  void tile_turned(int count);
  void split_rows(const Fusion& fusion, int multiprocessors);
  void tile_plainly(bool reduces);
  void tile_along(const Fusion& fusion, int count, bool is_light);
  void tile_across(int count);

  size_t inputs_;
  size_t first_sum_;
};

}  // namespace blksprs::cuda

// What the launcher tells the kernel of a fused function.
#pragma once

#include "cuda/expr/words.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/divisor.cuh"

namespace blksprs::cuda {

/// How a thread reaches its elements of a tensor.
enum class Access {
  none,     ///< it is a number, or not used
  row,      ///< one element stands for the whole row
  packed,   ///< in aligned packs
  strided,  ///< one by one
  turned,   ///< by other threads, down the columns, and handed over in shared memory
};

/// Which of a block's threads share a row.
enum class Lanes {
  in_warp,  ///< 1, 2, 4, ... or 32 with the same threadIdx.y
  warps,    ///< several warps with the same threadIdx.y
  across,   ///< a power of two with the same threadIdx.x
};

struct RowGrid {
  static constexpr int kEveryStage = -1;

  /// Of threads. Each takes one row in each step.
  int64_t rows;
  int64_t width;
  /// A piece is what a row of threads holds at once.
  int64_t pieces;
  /// How many blocks share the pieces of a row.
  Divisor splits;
  /// The number of steps, and the extent of the first axis, along which they go.
  int steps = 1;
  int64_t walked = 0;
  /// Where blocks share a row, each stage of reductions is a launch of its own. It leaves
  /// a total of eight bytes for each reduction, step, row and part.
  int stage = kEveryStage;
  int parts = 0;
  uint64_t* totals = nullptr;
  FaultChannel faults{};
};

/// A row in the registers of more threads would leave a multiprocessor idle while it loads.
constexpr int kMostHoldingLanes = 512;

constexpr int kMostFusedWords = 256;

/// The base of a generated function. A kernel takes only as many words as that has.
template <int kWords = kMostFusedWords>
struct FusedWith : Words<kWords> {
  using PassedAs = FusedWith<>;
};

}  // namespace blksprs::cuda

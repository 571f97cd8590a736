// From a fused function and its tiling to the struct that fusion.cuh runs.
#pragma once

#include "cuda/dense/fusion/tiling.hpp"
#include "cuda/expr/source_writer.hpp"
#include "cuda/runtime/compiler/kernel.hpp"

namespace blksprs::cuda {

/// Its words are the expression's, then the extent of each row axis, and then for each array either
/// its number, or its address, its stride along the columns and those along the row axes.
struct FusedType : GeneratedType {
  static const FusedType& of(const FusedCall& call, const RowTiling& tiling);
  /// Of the kernel that takes a RowGrid and a FusedWith.
  Variant variant() const;

  std::vector<WordSource> words;
  bool may_fault = false;
};

}  // namespace blksprs::cuda

// From a gate's activation to the struct that exits.cuh calls.
#pragma once

#include "core/kernels/dense/fusion.hpp"
#include "cuda/dense/grouped/arguments.cuh"
#include "cuda/expr/source_writer.hpp"
#include "cuda/runtime/compiler/kernel.hpp"

namespace blksprs::cuda {

struct ActivationType : GeneratedType {
  /// For a Gate's activation.
  static const ActivationType& of(const Fusion& activation);

  std::vector<WordSource> words;
  /// Whether it is short enough to hide behind a product. If not, it has no source.
  bool is_short = false;
};

/// The wgmma kernel.
Variant gated_variant(DType dtype, GroupedForm form, Gating gating, const ActivationType& type);

}  // namespace blksprs::cuda

// Kernels on a device, compiled and loaded when first needed.
#pragma once

#include <cuda.h>

#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

struct LoadedKernel {
  CUfunction function = nullptr;
  std::string name;
  Footprint footprint;
  /// Whether it was compiled for a GPU on which it can wait for the kernel before it.
  bool can_start_early = false;
};

/// After a thread's first call for a variant, this is one lookup in a table of its own.
const LoadedKernel& loaded(const Context& context, const Variant& variant);

/// Loads all of them, and compiles side by side those that need it.
void load_together(const Context& context, std::span<const Variant> variants);

}  // namespace blksprs::cuda

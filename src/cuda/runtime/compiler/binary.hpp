// From a variant to its machine code, through the cache on disk.
#pragma once

#include <functional>
#include <string>

#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/compiler/nvrtc.hpp"

namespace blksprs::cuda {

struct Binary {
  std::string image;
  /// The kernel's name in the image.
  std::string symbol;
  /// All zero unless the kernel is tiled.
  Footprint footprint;
};

/// The source that instantiates a variant, and checks it against its launcher and the GPU's limits.
Program program_for(const Variant& variant);

/// What to do if the cache cannot be written.
enum class IfUnwritable { go_on, fail };

/// From the cache, or else compiled and stored there.
Binary binary_for(const Variant& variant, const Target& target, IfUnwritable policy);

/// Calls `job(n)` for each n below `count`, on up to `threads` threads. After an exception it
/// starts no more, and throws that one.
void side_by_side(size_t count, int threads, const std::function<void(size_t)>& job);

/// As `precompile_kernels`, for the variants that are `listed`.
void precompile(std::string_view op, std::string_view architecture,
                const std::function<Variants(int capability)>& listed,
                const std::function<bool(std::string_view)>& wanted);

}  // namespace blksprs::cuda

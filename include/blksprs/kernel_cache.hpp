#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup runtime
/// @{

/// Where compiled CUDA kernels are kept between runs. Most kernels are compiled when first used.
struct KernelCache {
  /// The folder, which is made when needed. An empty path turns the cache off.
  std::filesystem::path folder{};
  /// Beyond this size, the kernels that were used longest ago are removed.
  size_t max_bytes = size_t{512} << 20;
};

/// The cache in use. At first its folder is the one in `BLKSPRS_KERNEL_CACHE`, where `off` means
/// none, or else `blksprs/kernels` in `XDG_CACHE_HOME` or in `~/.cache`.
KernelCache kernel_cache();
/// Moves, resizes or turns off the cache, for all threads.
void set_kernel_cache(const KernelCache& cache);

/// How this process came by its kernels.
struct KernelCounts {
  int64_t compiled = 0;  ///< The kernels that it compiled.
  int64_t cached = 0;    ///< The kernels that it found in the cache.
};
/// The counts so far. They stay the same during steady steps.
KernelCounts kernel_counts();

/// Fills the cache for an architecture such as "sm_90a", on `thread_count()` threads and without a
/// GPU. If there is a `wanted`, it picks kernels by the names that the Profiler shows. Throws if
/// the cache is off, too small or cannot be written.
void precompile_kernels(std::string_view architecture,
                        const std::function<bool(std::string_view name)>& wanted = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

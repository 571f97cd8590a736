#include "cuda/runtime/launch.hpp"

#include <atomic>
#include <climits>

#include "core/runtime/fail.hpp"
#include "core/runtime/op_timings.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/driver.hpp"

namespace blksprs::cuda {
namespace {

void require_launchable(const Grid& grid) {
  if (grid.blocks > INT_MAX) fail("launch", "the tensors need {} blocks, too many", grid.blocks);
}

/// Graphs have taken early launches since CUDA 12.3, and the driver may be older than the toolkit.
bool stream_takes_early_launch(const Context& context) {
  static const bool graphs_do = [] {
    int driver_version = 0;
    check(cudaDriverGetVersion(&driver_version), "launch");
    return std::min(driver_version, CUDART_VERSION) >= 12030;
  }();
  return graphs_do || !context.is_capturing();
}

/// Whether nvcc compiled for a GPU on which a kernel can wait for the one before it. All of its
/// kernels have the same targets, so the first answers for all.
bool can_start_early(const Context& context, const void* kernel) {
  struct Known {
    std::atomic<int> ptx_version = 0;
  };
  std::atomic<int>& version = per_device<Known>(context).ptx_version;
  if (version == 0) {
    cudaFuncAttributes compiled{};
    check(cudaFuncGetAttributes(&compiled, kernel), "launch");
    version = compiled.ptxVersion;
  }
  return version >= kHopper;
}

}  // namespace

void note_kernel(std::string_view name) { detail::OpTimings::note_kernel(name); }

Grid persistent_grid(const Context& context, const Variant& variant, int64_t tasks) {
  if (tasks > INT_MAX) fail("launch", "{} tiles are too many", tasks);
  const int64_t resident = loaded(context, variant).footprint.blocks * context.multiprocessors();
  return {std::min(tasks, resident)};
}

int64_t resident_blocks(const Context& context, const Variant& variant, int threads) {
  int blocks = 0;
  check(driver(context).count_resident(&blocks, loaded(context, variant).function, threads, 0),
        "launch");
  return int64_t{blocks} * context.multiprocessors();
}

void enqueue(const Context& context, const Variant& variant, const Grid& grid, void** arguments) {
  if (grid.blocks == 0) return;
  require_launchable(grid);
  const LoadedKernel& kernel = loaded(context, variant);
  const dim3 threads = variant.kernel->is_tiled ? dim3(kernel.footprint.threads) : grid.threads;
  const bool starts_early =
      grid.may_start_early && kernel.can_start_early && stream_takes_early_launch(context);
  CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {}, {}};
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{static_cast<unsigned>(grid.blocks),
                              grid.layers,
                              1,
                              threads.x,
                              threads.y,
                              1,
                              static_cast<unsigned>(kernel.footprint.shared_bytes),
                              context.stream(),
                              &early,
                              starts_early ? 1U : 0U};
  check(driver(context).launch(&config, kernel.function, arguments, nullptr), "launch");
  note_kernel(kernel.name);
}

void enqueue(const Context& context, const char* name, const void* kernel, const Grid& grid,
             void** arguments) {
  if (grid.blocks == 0) return;
  require_launchable(grid);
  const bool starts_early = grid.may_start_early && can_start_early(context, kernel) &&
                            stream_takes_early_launch(context);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(grid.blocks, grid.layers), grid.threads, 0, context.stream(), &early,
      starts_early ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch");
  note_kernel(name);
}

}  // namespace blksprs::cuda

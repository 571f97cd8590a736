#pragma once

#include <type_traits>

#include "core/tensor/shape_arithmetic.hpp"
#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

struct Grid {
  int64_t blocks;
  /// A tiled kernel has its own.
  dim3 threads = kBlockThreads;
  /// The grid's y extent.
  unsigned layers = 1;
  /// For a kernel that calls `await_last_kernel`: see early_launch.cuh.
  bool may_start_early = false;
};

/// A grid with a thread for each of `count` items, which `item_index` numbers.
inline Grid thread_per_item(int64_t count) { return {ceil_div(count, kBlockThreads)}; }

/// For a tiled kernel: as many blocks as the device holds, but no more than there are tasks.
Grid persistent_grid(const Context& context, const Variant& variant, int64_t tasks);

/// For any other kernel: how many blocks of that many threads the device holds.
int64_t resident_blocks(const Context& context, const Variant& variant, int threads);

inline Grid early(Grid grid) {
  grid.may_start_early = true;
  return grid;
}

// `launch`, with the kernel's arguments by address.
void enqueue(const Context& context, const Variant& variant, const Grid& grid, void** arguments);
void enqueue(const Context& context, const char* name, const void* kernel, const Grid& grid,
             void** arguments);

/// Enqueues a kernel on the context's stream. An empty grid launches and compiles nothing.
template <class... Parameters>
void launch(const Context& context, const TypedVariant<Parameters...>& variant, const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers{static_cast<void*>(&arguments)...};
  enqueue(context, variant, grid, pointers.data());
}

/// The same for a kernel that nvcc has compiled. The Profiler shows `name`.
template <class... Parameters>
void launch(const Context& context, const char* name, void (*kernel)(Parameters...),
            const Grid& grid, std::type_identity_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers{static_cast<void*>(&arguments)...};
  enqueue(context, name, reinterpret_cast<const void*>(kernel), grid, pointers.data());
}

/// Tells the Profiler of a kernel that a library launches.
void note_kernel(std::string_view name);

}  // namespace blksprs::cuda

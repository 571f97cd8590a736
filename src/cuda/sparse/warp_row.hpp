// The grid for the kernels of warp_row.cuh.
#pragma once

#include "core/layout/layout_impl.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

/// The rows of all batch entries, padding included.
inline int64_t padded_row_count(const Layout& layout) {
  return impl_of(layout).batch_count * impl_of(layout).block_rows * layout.block_size();
}

inline Grid warp_per_row(const Layout& layout) {
  return {ceil_div(padded_row_count(layout), kWarpsPerBlock)};
}

}  // namespace blksprs::cuda

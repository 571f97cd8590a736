// Lookups in generated code. `at` is the pair, and its `fault` hears of each bad index.
#pragma once

#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// How a table holds them.
using boolean = uint8_t;

/// The offset of an element, or -1.
template <bool kIsChecked, class At, int kAxes>
__device__ i64 locate(At& at, const i64 (&index)[kAxes], const i64 (&extents)[kAxes]) {
  i64 offset = 0;
  bool is_inside = true;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) {
    if (kIsChecked && static_cast<u64>(index[axis]) >= static_cast<u64>(extents[axis])) {
      at.fault({IndexFault::kLookup, index[axis], axis, extents[axis]});
      is_inside = false;
    }
    offset = offset * extents[axis] + index[axis];
  }
  return is_inside ? offset : -1;
}

/// Outside the table it is NaN, or 0.
template <class T, bool kIsChecked, class Stored>
__device__ T element_of(const Stored* table, i64 offset) {
  const bool is_outside = kIsChecked && offset < 0;
  const T value = convert<T>(tile::load_constant(table + (is_outside ? 0 : offset)));
  if constexpr (std::is_floating_point_v<T>) {
    return is_outside ? NAN : value;
  } else {
    return is_outside ? 0 : value;
  }
}

template <class At>
__device__ void check_divisor(At& at, i64 divisor) {
  if (divisor == 0) at.fault({IndexFault::kDivision});
}

/// A pair that ignores bad indices, since it may be hidden.
struct Unchecked {
  __device__ void fault(const IndexFault&) const {}
};

/// A pair that keeps its first bad index.
struct Checked {
  __device__ void fault(const IndexFault& found) {
    if (!has_fault()) first_fault = found;
  }
  __device__ bool has_fault() const { return first_fault.kind != IndexFault::kNone; }
  __device__ void report_to(const FaultChannel& channel) const {
    if (has_fault()) report(channel, first_fault);
  }

  IndexFault first_fault;
};

}  // namespace blksprs::cuda

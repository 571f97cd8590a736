// The widths of a head's matrices as kernels are compiled for them, and parts of those.
#pragma once

#include "core/kernels/attention/attention.cuh"

namespace blksprs::cuda {

/// Each is a multiple of 16, and at least 64. The columns beyond the tensors' are zeros.
struct HeadSizes {
  constexpr int larger() const { return std::max(size, value_size); }
  /// For kernels that have only a few sizes, and give both the same.
  constexpr int padded() const {
    return larger() <= 64 ? 64 : larger() <= 128 ? 128 : larger() <= 256 ? 256 : kLargestHeadSize;
  }
  /// The share of such a kernel's products that is not spent on padding.
  constexpr double unpadded_share() const { return (size + value_size) / (2.0 * padded()); }

  /// Of q and k.
  int size;
  int value_size;
};

struct Columns {
  int first = 0;
  int count = 0;
};

/// A result that is too wide for a kernel's registers is worked out in parts, each with all the
/// scores. Parts start on whole panels of 64 columns.
struct ColumnParts {
  static constexpr int kWidest = 256;

  constexpr int count() const { return static_cast<int>(ceil_div(columns, kWidest)); }
  constexpr Columns operator[](int n) const {
    const auto width = static_cast<int>(round_up(ceil_div(columns, count()), 64));
    return {n * width, std::min(width, columns - n * width)};
  }

  int columns;
};

}  // namespace blksprs::cuda

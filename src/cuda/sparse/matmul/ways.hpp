// The ways to compute a sparse product. Each takes any strides, and estimates its own time.
#pragma once

#include <limits>

#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

struct Way {
  bool applies() const { return multiply != nullptr; }

  /// On an H100.
  double microseconds = std::numeric_limits<double>::infinity();
  Tensor (*multiply)(const Context&, const SparseProduct&) = nullptr;
  /// Those that take long to compile.
  Variants (*kernels)(const SparseProduct&) = [](const SparseProduct&) { return Variants(); };
};

/// The smallest block that fills a tensor core's tile.
constexpr int kLeastTileSide = 16;

Way by_elements(const SparseProduct& product);
Way by_squares(const Context& context, const SparseProduct& product);
Way by_strips(const Context& context, const SparseProduct& product);
/// Of the last two, the one that a TileGuard asks for, or else the better estimate.
Way by_tiles(const Context& context, const SparseProduct& product);

// The others work on copies in which zeros stand for absent blocks.
inline bool has_room_for_copies(const Context& context, double bytes) {
  return bytes <= static_cast<double>(context.total_memory()) / 8;
}
Way through_merged_blocks(const Context& context, const SparseProduct& product);
Way through_dense(const Context& context, const SparseProduct& product);

/// Computes the elements of c again that are not finite.
void mend_elements(const Context& context, const SparseProduct& product, const Tensor& c);

}  // namespace blksprs::cuda

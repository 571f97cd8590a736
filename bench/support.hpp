#pragma once

#include <string>

#include "blksprs/blksprs.hpp"

namespace bench {

/// Square matrices with the diagonal blocks and `percent` of the others, drawn for each batch
/// entry.
struct RandomBlocks {
  bool has(const blksprs::Block& block) const;
  blksprs::Layout layout(blksprs::Shape batch) const;

  int64_t side;
  int block_size;
  uint64_t seed = 1;
  uint64_t percent = 10;
};

/// On the CPU in f64, outside any graph.
blksprs::Tensor exact_copy(const blksprs::Tensor& x);

/// Throws unless ‖got - expected‖ / ‖expected‖ is within `tolerance`.
void verify_close(const std::string& name, const blksprs::Tensor& got,
                  const blksprs::Tensor& expected, double tolerance);

}  // namespace bench

// Collectives on tensors that are cut into a part for each rank, of sizes that all ranks know.
#pragma once

#include "distributed/peers.hpp"

namespace blksprs::distributed {

/// An axis, and each rank's extent along it.
struct Parts {
  static Parts evenly(int axis, int64_t count, int ranks);

  int axis;
  std::vector<int64_t> sizes;
};

inline Share even_share(int64_t count, int64_t part, int64_t parts) {
  const auto start = [&](int64_t n) { return count / parts * n + std::min(n, count % parts); };
  return {start(part), start(part + 1)};
}

/// Such as "f32 [2, 8] that learns". The extent of `free_axis` is left out.
std::string described(const Tensor& x, int free_axis = -1);

// These are recorded, and follow an agreement.
Tensor joined_parts(const std::shared_ptr<Peers>& peers, const Tensor& x, const Parts& parts);
/// Each rank gets its part of x along `cut`, from all ranks, and joins those along `joined`.
Tensor traded_parts(const std::shared_ptr<Peers>& peers, const Tensor& x, const Parts& cut,
                    const Parts& joined);

}  // namespace blksprs::distributed

// One thread spins for that many clocks.
#pragma once

namespace blksprs::cuda {

template <class = void>
__global__ void spin(int clocks) {
  const auto start = clock64();
  while (clock64() - start < clocks) {
  }
}

}  // namespace blksprs::cuda

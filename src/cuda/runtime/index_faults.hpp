// How a kernel reports a bad index without making the host wait.
#pragma once

#include <cstdint>
#include <mutex>

#include "cuda/runtime/context.hpp"
#include "cuda/runtime/index_faults.cuh"

namespace blksprs::cuda {

/// A device's first unreported fault.
class IndexFaults {
 public:
  FaultChannel channel(const Context& context);
  /// Throws the fault, if there is one, and forgets it.
  void rethrow(const Context& context);

 private:
  void reopen(const Context& context) const;

  std::mutex mutex_;
  FaultChannel channel_{};
};

}  // namespace blksprs::cuda

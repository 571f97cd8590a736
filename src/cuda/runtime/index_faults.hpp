// How a kernel reports a bad index without making the host wait.
#pragma once

#include <cstdint>
#include <mutex>

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

struct IndexFault {
  const char* op;  ///< a host string; null while there is no fault
  int64_t index;
  int64_t position;
  int64_t extent;
};

/// What a kernel needs to report one; see `report` in index_faults.cuh.
struct FaultChannel {
  int* claimed;                 ///< in device memory, so that many bad indices are not slow
  volatile IndexFault* record;  ///< in pinned host memory
};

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

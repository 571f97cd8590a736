// MPI's libraries have no common binary form, and a single process needs none. So all that calls
// MPI is a module of its own, which is loaded only under a launcher. It uses nothing of the
// library.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "blksprs/dtype.hpp"
#include "core/kernels/dense/reduction.cuh"

namespace blksprs::distributed {

/// All the processes that the launcher has started. A failure is a std::runtime_error.
class Link {
 public:
  using Bytes = std::span<std::byte>;
  /// Lets an operation go on, and tells whether it has ended.
  using Poll = std::function<bool()>;

  /// In f64, f32, i32 or i64.
  virtual Poll all_reduce(Bytes numbers, DType dtype, ReduceOp op) = 0;
  virtual Poll broadcast(Bytes bytes, int root) = 0;
  /// For a few bytes.
  virtual Poll all_gather(Bytes own, Bytes all) = 0;
  virtual Poll exchange(std::span<const Bytes> sent, std::span<const Bytes> received) = 0;

  int rank = 0;
  int size = 1;
  /// Among the processes of this machine.
  int local_rank = 0;
  /// The groups that have not ended in good order. With any, the process leaves without
  /// MPI_Finalize, which would wait for the others. The launcher then stops those.
  int open_groups = 0;

 protected:
  ~Link() = default;
};

/// The module's one function. The Link lives for good.
constexpr auto kOpenLink = "blksprs_open_link";

}  // namespace blksprs::distributed

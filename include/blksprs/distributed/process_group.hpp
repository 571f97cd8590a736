#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::detail {
class [[gnu::visibility("hidden")]] Peers;
}

/// Training in several processes, each with a GPU of its own.
namespace blksprs::distributed {

/// @defgroup distributed Several processes
/// `mpirun` or `srun` starts a program several times. Each process is a *rank*, and has a number
/// from 0 on. All ranks must make the same calls on their group in the same order, and from one
/// thread at a time. If they do not, each gets an Error. See `docs/distributed.md`.
/// @{

/// The settings of a ProcessGroup.
struct ProcessGroupOptions {
  /// How many seconds a rank waits for the others before it gives up.
  double timeout = 600;
};

/// The entries from `begin` up to but excluding `end`.
struct Share {
  int64_t begin = 0;  ///< The first entry.
  int64_t end = 0;    ///< The entry after the last.

  /// The number of entries.
  int64_t size() const { return end - begin; }
};

/// All the processes that were started together. A copy is the same group.
class ProcessGroup {
 public:
  /// Joins the others. Without a launcher, the process is a group of one, and needs neither MPI nor
  /// NCCL. When the last copy ends, it waits for the others to get there too.
  explicit ProcessGroup(const ProcessGroupOptions& options = {});
  /// Plays one rank of a larger group alone, so that its work can be timed. Nothing is sent, and
  /// noise stands in for what the others would send, so its results mean nothing.
  static ProcessGroup rehearsal(int rank, int size);

  /// This process's number.
  int rank() const;
  /// The number of processes.
  int size() const;
  /// This rank's GPU, or the CPU if there is none. The ranks of a machine take its GPUs in order.
  Device device() const;
  /// This rank's part of `count` entries. The parts lie in the order of the ranks, and the first
  /// ones are one longer if they cannot all be equal.
  Share share_of(int64_t count) const;

  /// Waits until all ranks have got here. It does not wait for their GPUs.
  void barrier() const;
  /// Waits for all ranks, and then calls `action` on rank 0 alone, as for saving a checkpoint. All
  /// return when it has ended. If it throws, they all do.
  void on_first_rank(const std::function<void()>& action) const;

 private:
  friend struct detail::Access;
  explicit ProcessGroup(std::shared_ptr<detail::Peers> peers) : impl_(std::move(peers)) {}

  std::shared_ptr<detail::Peers> impl_;
};

/// @}

}  // namespace blksprs::distributed

#pragma GCC visibility pop

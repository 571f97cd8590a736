// What a ProcessGroup points to.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "blksprs/distributed/process_group.hpp"
#include "core/kernels/channel.hpp"
#include "distributed/mpi/link.hpp"

namespace blksprs {

class detail::Peers : public std::enable_shared_from_this<Peers> {
 public:
  using Link = distributed::Link;

  /// Without a link, nothing travels.
  Peers(Link* link, int own_rank, int ranks, double timeout_seconds);
  ~Peers();
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;

  /// Every call on a group starts here, on the host. It throws unless all ranks describe their call
  /// alike, and gives each rank's number.
  std::vector<int64_t> agree(const std::string& call, int64_t number = 0);
  /// The same for a call on tensors. Each replay of a captured step agrees once.
  std::vector<int64_t> agree(Device device, const std::string& call, int64_t number = 0);
  /// After a call was agreed on.
  Channel& channel(Device device);
  /// The text of one rank, cut to a few lines.
  std::string text_of(int sender, const std::string& text);
  /// Sets each flag that any rank has set.
  void unite(std::vector<int32_t>& flags);

  /// Waits until an operation of the link has ended, or the timeout. `memory` is what that uses.
  void await(const Link::Poll& poll, const std::shared_ptr<const void>& memory);

  const int rank;
  const int size;
  /// This rank's GPU, or the CPU.
  const Device home;

 private:
  /// Each rank's bytes, one after the other.
  std::string gathered(std::string own);
  void require_health() const;

  Link* link_;
  double timeout_seconds_;
  int exceptions_before_ = std::uncaught_exceptions();
  std::string call_;
  /// Why nothing can be sent any more; empty while all is well.
  std::string failure_;
  int64_t calls_ = 0;
  /// Of the step that was captured last.
  uintptr_t captured_pool_ = 0;
  std::unique_ptr<Channel> on_host_;
  std::unique_ptr<Channel> on_gpu_;
};

namespace distributed {

using detail::Peers;

const std::shared_ptr<Peers>& peers_of(const ProcessGroup& group);

/// For CPU tensors.
std::unique_ptr<Channel> mpi_channel(Peers& peers, Link& link);
/// For a rank that has no peers, on any device. What they would send is noise.
std::unique_ptr<Channel> lone_channel(int rank);

}  // namespace distributed
}  // namespace blksprs

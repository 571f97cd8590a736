#include "blksprs/distributed/process_group.hpp"

#include "core/runtime/fail.hpp"
#include "core/tensor/handle_access.hpp"
#include "distributed/launcher.hpp"
#include "distributed/parts.hpp"

namespace blksprs::distributed {

const std::shared_ptr<Peers>& peers_of(const ProcessGroup& group) {
  const auto& peers = detail::Access::pointer(group);
  if (!peers) fail("ProcessGroup", "this group has been moved from");
  return peers;
}

ProcessGroup::ProcessGroup(const ProcessGroupOptions& options) {
  if (!std::isgreater(options.timeout, 0))
    fail("ProcessGroup", "expected a positive timeout, got {}", options.timeout);
  Link* const link = launchers_link();
  impl_ = std::make_shared<Peers>(link, link != nullptr ? link->rank : 0,
                                  link != nullptr ? link->size : 1, options.timeout);
}

ProcessGroup ProcessGroup::rehearsal(int rank, int size) {
  constexpr int kMostRanks = 4096;
  if (rank < 0 || rank >= size || size > kMostRanks)
    fail("ProcessGroup::rehearsal", "expected 0 <= rank < size <= {}, got {} and {}", kMostRanks,
         rank, size);
  return ProcessGroup(std::make_shared<Peers>(nullptr, rank, size, 0));
}

int ProcessGroup::rank() const { return peers_of(*this)->rank; }
int ProcessGroup::size() const { return peers_of(*this)->size; }
Device ProcessGroup::device() const { return peers_of(*this)->home; }

Share ProcessGroup::share_of(int64_t count) const {
  if (count < 0) fail("ProcessGroup::share_of", "expected a count of 0 or more, got {}", count);
  return even_share(count, rank(), size());
}

void ProcessGroup::barrier() const { peers_of(*this)->agree("barrier"); }

void ProcessGroup::on_first_rank(const std::function<void()>& action) const {
  constexpr auto kOp = "on_first_rank";
  if (!action) detail::fail_undefined(kOp, "action");
  Peers& peers = *peers_of(*this);
  peers.agree(kOp);
  const auto has_failed = [&](bool own) {
    return peers.agree("the end of on_first_rank", own ? 1 : 0)[0] != 0;
  };
  try {
    if (peers.rank == 0) action();
  } catch (const std::exception& error) {
    has_failed(true);
    peers.text_of(0, error.what());
    throw;
  }
  if (has_failed(false)) fail(kOp, "rank 0 has failed: {}", peers.text_of(0, ""));
}

}  // namespace blksprs::distributed

#pragma once

#include "distributed/peers.hpp"
#include "distributed/sequence/itinerary.hpp"
#include "ops/attention/problem.hpp"

namespace blksprs::distributed {

/// Attention of a rank's queries, recorded. `prepared` is that over its own keys, with the tables
/// of `part`. It follows an agreement.
Tensor attention_in_passes(const std::shared_ptr<Peers>& peers,
                           const std::shared_ptr<const Itinerary>& itinerary,
                           const PreparedAttention& prepared, const ScorePart& part,
                           double dropout);

}  // namespace blksprs::distributed

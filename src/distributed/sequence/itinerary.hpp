// Which keys travel to which rank, and when.
#pragma once

#include "core/tensor/sealed_tensor.hpp"
#include "distributed/digest.hpp"
#include "distributed/sequence/dealing.hpp"

namespace blksprs::distributed {

/// One rank's part in attention under a static pattern. A *row* counts the rank's own tokens.
struct Itinerary {
  /// An exchange, and a pass of attention over the keys that it brings.
  struct Round {
    /// How many keys go to each rank, and come from each. They lie in the order of the ranks.
    std::vector<int64_t> sent;
    std::vector<int64_t> received;
    /// The rows of those that go, and the positions of those that come, in i64.
    SealedTensor sent_rows;
    SealedTensor positions;
    /// The rows that see any of the latter, and what they see. Undefined if none come.
    Interval rows{};
    Pattern pattern{};
  };

  Itinerary(const Dealing& dealing, const Pattern& pattern, int rank, int64_t keys_at_once);

  /// What the rank's queries see of its own keys.
  Pattern own;
  /// All ranks have equally many.
  std::vector<Round> rounds;
  /// Equal on ranks that have the same pattern.
  Digest digest;
};

}  // namespace blksprs::distributed

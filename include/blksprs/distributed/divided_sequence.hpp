#pragma once

#include <memory>

#include "blksprs/distributed/process_group.hpp"
#include "blksprs/ops/attention.hpp"

#pragma GCC visibility push(default)

namespace blksprs::detail {
struct [[gnu::visibility("hidden")]] Division;
}

namespace blksprs::distributed {

/// @addtogroup distributed
/// @{

/// The settings of a DividedSequence.
struct DividedSequenceOptions {
  /// Keys travel in rounds, in each of which a rank sends and receives at most this many, or those
  /// of one other rank. Fewer take less memory, and more take less time.
  int64_t keys_at_once = 1 << 16;
};

/// A sequence whose tokens are dealt out among the ranks. Pass it to `attention` or to a layer as
/// the option `division`. A copy is the same sequence.
///
/// Under a pattern that the host has made, each rank gets only the keys that its queries see, while
/// it works on those that it has. Under one that is chosen on a GPU, the ranks trade tokens for
/// heads.
class DividedSequence final : public SequenceDivision {
 public:
  /// Deals the tokens out so that each rank has about as many as the others, and as many pairs that
  /// `pattern` shows. Attention may then take other patterns of that length too.
  DividedSequence(const ProcessGroup& group, const Pattern& pattern,
                  const DividedSequenceOptions& options = {});

  /// The number of tokens in the whole sequence.
  int64_t length() const override;
  /// Where this rank's tokens stand in it, ascending and in i64.
  Tensor positions(Device device) const override;
  /// Takes this rank's tokens from a tensor that has all of them along `dim`.
  Tensor own_part(const Tensor& whole, int dim) const;
  /// The reverse: joins all ranks' tokens along `dim`, in their order. It is a collective.
  Tensor whole(const Tensor& part, int dim) const;
  /// How many keys this rank receives in a forward pass under a pattern that the host has made.
  /// Backward receives them again, and returns their gradients.
  int64_t keys_received(const Pattern& pattern) const;

  /// What `attention` and the layers call. It is a collective.
  Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                const AttentionOptions& options, const Select& select) const override;

 private:
  std::shared_ptr<const detail::Division> impl_;
};

/// @}

}  // namespace blksprs::distributed

#pragma GCC visibility pop

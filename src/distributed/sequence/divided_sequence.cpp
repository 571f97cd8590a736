#include "blksprs/distributed/divided_sequence.hpp"

#include <numeric>

#include "blksprs/ops/indexing.hpp"
#include "core/pattern/pattern_node.hpp"
#include "distributed/parts.hpp"
#include "distributed/sequence/passes.hpp"
#include "ops/support.hpp"

namespace blksprs {

struct detail::Division {
  using Itinerary = distributed::Itinerary;

  struct Known {
    size_t bytes() const { return size; }

    std::shared_ptr<const Itinerary> itinerary;
    size_t size;
  };

  Division(std::shared_ptr<Peers> all, const Pattern& pattern, int64_t most_keys)
      : peers(std::move(all)), dealing(pattern, peers->size), keys_at_once(most_keys) {
    const Stretches own(dealing.tokens[peers->rank]);
    positions = SealedTensor(own.listed());
    key_positions = SealedTensor(own.listed());
    rows = SealedTensor(counted(own.size(), Device::cpu()));
    std::vector<Interval> by_rank;
    for (const Intervals& tokens : dealing.tokens) {
      by_rank.insert(by_rank.end(), tokens.begin(), tokens.end());
      counts.push_back(total_length(tokens));
    }
    dealt = SealedTensor(Stretches(by_rank).listed());
    const Tensor inverse = allocate_like(dealt.host());
    for (int64_t n = 0; n < dealing.length; ++n)
      inverse.data<int64_t>()[dealt.host().data<int64_t>()[n]] = n;
    places = SealedTensor(inverse);
    for (const int owner : dealing.owners) digest.add(owner);
  }

  std::shared_ptr<const Itinerary> itinerary_for(const Pattern& pattern) const {
    const auto make = [&] {
      return Known{std::make_shared<Itinerary>(dealing, pattern, peers->rank, keys_at_once),
                   2 * dealing.length * sizeof(int64_t)};
    };
    return itineraries.get({node_of(pattern).id}, make).itinerary;
  }

  void check_tokens(std::string_view op, std::string_view name, const Tensor& x, int dim) const {
    if (x.size(dim) == counts[peers->rank]) return;
    fail(op, "expected {} to have rank {}'s {} tokens along axis {}, got {}", name, peers->rank,
         counts[peers->rank], dim, x.shape());
  }

  /// Agrees on a call, and on the division itself.
  void agree(Device device, const std::string& call) const {
    peers->agree(device, formatted("{}, for {} tokens in division {:x}", call, dealing.length,
                                   digest.value));
  }

  std::shared_ptr<Peers> peers;
  distributed::Dealing dealing;
  int64_t keys_at_once;
  /// Of each rank's tokens.
  std::vector<int64_t> counts;
  /// For the own tokens. A score tells its tables apart by their memory.
  SealedTensor positions;
  SealedTensor key_positions;
  SealedTensor rows;
  /// The positions of all tokens, rank after rank, and each position's place in that list.
  SealedTensor dealt;
  SealedTensor places;
  distributed::Digest digest;
  mutable Cache<Known> itineraries;
};

namespace distributed {
namespace {

constexpr auto kDividedOp = "attention";
constexpr auto kSequenceOp = "DividedSequence";

const detail::Division& division_of(const std::shared_ptr<const detail::Division>& impl) {
  if (!impl) fail(kSequenceOp, "this sequence has been moved from");
  return *impl;
}

void check_square(std::string_view op, const Pattern& pattern, int64_t length) {
  check_defined(op, "pattern", pattern);
  const Shape shape = pattern.shape();
  if (shape.back() != length || shape.end()[-2] != length)
    fail(op, "expected a pattern for all {0} queries and {0} keys, got {1}", length, shape);
}

/// One call of attention.
struct DividedCall {
  Shape whole_scores() const {
    return concatenated(leading(q.shape(), 2), {division.dealing.length, division.dealing.length});
  }

  void agree(const std::string& way) const {
    const int tokens = q.dim() - 2;
    division.agree(q.device(),
                   formatted("attention {} of q {}, k {} and v {}", way, described(q, tokens),
                             described(k, tokens), described(v, tokens)));
  }

  Tensor by_tokens() const {
    const Device device = q.device();
    const auto itinerary = division.itinerary_for(pattern);
    const ScorePart part{whole_scores(), 0, division.positions.kept_on(device),
                         division.rows.kept_on(device), division.key_positions.kept_on(device)};
    const PreparedAttention prepared =
        prepare_attention(kDividedOp, q, k, v, itinerary->own, options, {}, &part);
    agree(formatted("under pattern {:x} in {} rounds", itinerary->digest.value,
                    itinerary->rounds.size()));
    if (itinerary->rounds.empty() || q.numel() == 0)
      return recorded_attention(prepared, options, false).out;
    return attention_in_passes(division.peers, itinerary, prepared, part, options.dropout);
  }

  Tensor by_heads(const SequenceDivision::Select& select) const {
    const int ranks = division.peers->size;
    const int axis = q.dim() - 3;
    if (axis < 0 || q.size(axis) < ranks) {
      fail(kDividedOp,
           "a pattern that is chosen or lies on a GPU is divided by heads, so q needs {} or more, "
           "got {}",
           ranks, q.shape());
    }
    const Shape shape = pattern.shape();
    if (std::ssize(shape) == q.dim() && shape[axis] > 1) {
      fail(kDividedOp,
           "expected one pattern for all heads, got {}; choose for each head by a layer's select",
           shape);
    }
    agree("by heads");
    // Whole groups stay together if there are enough of them.
    const int64_t group = q.size(axis) / k.size(axis);
    const int64_t together = k.size(axis) >= ranks ? group : 1;
    const Parts of_keys = Parts::evenly(axis, q.size(axis) / together, ranks);
    Parts of_queries = of_keys;
    for (int64_t& size : of_queries.sizes) size *= together;
    const Parts tokens{axis + 1, division.counts};
    const auto with_all_tokens = [&](Tensor x, const Parts& heads) {
      if (x.size(axis) < ranks) {
        Shape repeated = x.unsqueeze(-3).shape();
        repeated[axis + 1] = group;
        x = x.unsqueeze(-3).expand(repeated).flatten(-4, -3);
      }
      return index_select(traded_parts(division.peers, x, heads, tokens), -2,
                          division.places.kept_on(x.device()));
    };
    const Tensor own_q = with_all_tokens(q, of_queries);
    const Tensor own_k = with_all_tokens(k, of_keys);
    const Tensor own_v = with_all_tokens(v, of_keys);
    const ScorePart part{
        whole_scores(),
        together * even_share(q.size(axis) / together, division.peers->rank, ranks).begin};
    const Pattern visible = select ? pattern & select(own_q, own_k) : pattern;
    const Tensor out = recorded_attention(prepare_attention(kDividedOp, own_q, own_k, own_v,
                                                            visible, options, {}, &part),
                                          options, false)
                           .out;
    return traded_parts(division.peers, index_select(out, -2, division.dealt.kept_on(q.device())),
                        tokens, of_queries);
  }

  const detail::Division& division;
  Tensor q;
  Tensor k;
  Tensor v;
  const Pattern& pattern;
  const AttentionOptions& options;
};

}  // namespace

DividedSequence::DividedSequence(const ProcessGroup& group, const Pattern& pattern,
                                 const DividedSequenceOptions& options) {
  check_defined(kSequenceOp, "pattern", pattern);
  check_positive(kSequenceOp, "keys_at_once", options.keys_at_once);
  const int64_t length = pattern.shape().back();
  check_square(kSequenceOp, pattern, length);
  if (length < group.size())
    fail(kSequenceOp, "expected a token for each of the {} ranks, got {}", group.size(), length);
  impl_ = std::make_shared<detail::Division>(peers_of(group), pattern, options.keys_at_once);
}

int64_t DividedSequence::length() const { return division_of(impl_).dealing.length; }

Tensor DividedSequence::positions(Device device) const {
  return division_of(impl_).positions.kept_on(device).clone();
}

Tensor DividedSequence::own_part(const Tensor& whole, int dim) const {
  constexpr auto kOp = "DividedSequence::own_part";
  check_defined(kOp, "whole", whole);
  if (whole.size(axis_of(kOp, dim, whole.shape())) != length())
    fail(kOp, "expected all {} tokens along axis {}, got {}", length(), dim, whole.shape());
  return index_select(whole, dim, impl_->positions.kept_on(whole.device()));
}

Tensor DividedSequence::whole(const Tensor& part, int dim) const {
  constexpr auto kOp = "DividedSequence::whole";
  const OpScope scope(kOp, part);
  const detail::Division& division = division_of(impl_);
  check_defined(kOp, "part", part);
  const int axis = axis_of(kOp, dim, part.shape());
  division.check_tokens(kOp, "part", part, axis);
  division.agree(part.device(), formatted("{} of {}", kOp, described(part, axis)));
  return index_select(joined_parts(division.peers, part, {axis, division.counts}), axis,
                      division.places.kept_on(part.device()));
}

int64_t DividedSequence::keys_received(const Pattern& pattern) const {
  constexpr auto kOp = "DividedSequence::keys_received";
  check_square(kOp, pattern, length());
  if (!is_static(pattern)) fail(kOp, "expected a pattern that the host has made");
  const auto itinerary = impl_->itinerary_for(pattern);
  int64_t count = 0;
  for (const Itinerary::Round& round : itinerary->rounds)
    count = std::accumulate(round.received.begin(), round.received.end(), count);
  return count;
}

Tensor DividedSequence::attend(const Tensor& q, const Tensor& k, const Tensor& v,
                               const Pattern& pattern, const AttentionOptions& options,
                               const Select& select) const {
  const OpScope scope(kDividedOp, q, k, v);
  const detail::Division& division = division_of(impl_);
  const Tensor cast = autocast_operand(kDividedOp, "q", q);
  const DividedCall call{division,
                         cast,
                         operand_like(kDividedOp, "k", k, cast),
                         operand_like(kDividedOp, "v", v, cast),
                         pattern,
                         options};
  check_heads(kDividedOp, call.q, call.k, call.v);
  division.check_tokens(kDividedOp, "q", q, -2);
  division.check_tokens(kDividedOp, "k", k, -2);
  check_square(kDividedOp, pattern, length());
  if (options.masked_out)
    fail(kDividedOp,
         "expected no masked_out for a divided sequence; hide the pairs by the pattern");
  if (division.peers->size > 1)
    return select || !is_static(pattern) ? call.by_heads(select) : call.by_tokens();
  AttentionOptions whole = options;
  whole.division = nullptr;
  return attention(call.q, call.k, call.v, select ? pattern & select(call.q, call.k) : pattern,
                   whole);
}

}  // namespace distributed
}  // namespace blksprs

#include "core/pattern/strands.hpp"

#include <algorithm>
#include <numeric>

#include "core/kernels/backend.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/overloaded.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

/// Each visible pair's distance is a multiple of it. It is 0 if a term cannot be cut into strands.
int64_t step_of(const PatternNode& node) {
  return std::visit(
      Overloaded{[](const BandTerm& band) { return band.step; },
                 [](const SegmentTerm&) { return int64_t{1}; },
                 [](const LastQueriesTerm& term) { return step_of(*term.operand); },
                 [](const NotTerm& term) { return std::min<int64_t>(step_of(*term.operand), 1); },
                 [](const BinaryTerm& term) {
                   const int64_t left = step_of(*term.left.node);
                   const int64_t right = step_of(*term.right.node);
                   if (left == 0 || right == 0) return int64_t{0};
                   return term.is_union ? std::gcd(left, right) : std::max(left, right);
                 },
                 [](const auto&) { return int64_t{0}; }},
      node.term);
}

/// A pattern on the strands of one bundle.
class Cutter {
 public:
  Cutter(const Strands& keys, size_t rank) : keys_(keys), rank_(rank) {}

  Pattern cut(const PatternNode& node, Strands queries) const {
    if (const auto* term = std::get_if<LastQueriesTerm>(&node.term)) {
      queries.first += term->first;
      return cut(*term->operand, queries);
    }
    if (const auto* term = std::get_if<NotTerm>(&node.term)) return ~cut(*term->operand, queries);
    if (const auto* term = std::get_if<BinaryTerm>(&node.term)) {
      const Pattern left = cut(*term->left.node, queries);
      const Pattern right = cut(*term->right.node, queries);
      return term->is_union ? left | right : left & right;
    }
    const auto* band = std::get_if<BandTerm>(&node.term);
    return band != nullptr ? cut(*band, queries) : cut_segments(node, queries);
  }

 private:
  /// With j - i = offset + step × (the distance within the strand).
  Pattern cut(const BandTerm& band, const Strands& queries) const {
    const int64_t step = keys_.step;
    const int64_t offset = keys_.first - queries.first;
    const int64_t lowest = -floored_quotient(offset - band.lowest, step);
    const int64_t highest = floored_quotient(band.highest - offset, step);
    const int64_t own_step = band.step / std::gcd(band.step, step);
    // That counts from the diagonal on which j = i, so earlier queries are put in front.
    const int64_t earlier = own_step == 1 ? 0 : -offset / step;
    return band_pattern(queries.length + earlier, keys_.length,
                        {lowest - earlier, highest - earlier, own_step})
        .last_queries(queries.length);
  }

  Pattern cut_segments(const PatternNode& node, const Strands& queries) const {
    const auto& term = std::get<SegmentTerm>(node.term);
    const Segments& segments = *term.ids;
    const Device device = segments.query_ids.device();
    Shape batch = node.batch;
    batch.resize(rank_, 1);
    const auto of = [&](const SealedTensor& whole, const Strands& strands) {
      const Tensor all = whole.on(device);
      const Tensor own = strands.view(all, all.dim() - 1);
      return reshaped(copy_of(own, DType::i64),
                      concatenated(concatenated({strands.count}, batch), {strands.length}));
    };
    // Each stream makes its own, so that none has to wait for another's.
    const CacheKey key{queries.step,
                       queries.first,
                       queries.count,
                       queries.length,
                       static_cast<int64_t>(rank_),
                       backend(device).runtime.stream_key(device)};
    const auto make = [&] {
      const Tensor of_queries = of(segments.query_ids, queries);
      const Tensor of_keys = of(segments.key_ids, keys_);
      return Segments::Cut{segment_pattern(of_queries, of_keys, term.order),
                           bytes_of(of_queries) + bytes_of(of_keys)};
    };
    return segments.on_strands.get(key, make).pattern;
  }

  Strands keys_;
  size_t rank_;
};

/// For one entry of the batch.
double tiles_in(const Pattern& pattern) {
  constexpr TileShape kTile{64, 64};
  const PatternNode& node = node_of(pattern);
  const int64_t batch = node.batch.numel();
  const int64_t tiles = planned_tile_estimate(pattern, PlanRows::queries, kTile);
  return static_cast<double>(tiles + batch * ceil_div(node.queries, kTile.rows)) /
         static_cast<double>(batch);
}

}  // namespace

Tensor Strands::view(const Tensor& x, int axis) const {
  const int64_t stride = x.strides()[axis];
  Shape shape = x.shape();
  Shape strides = x.strides();
  shape[axis] = length;
  strides[axis] *= step;
  return strided_view(x, concatenated({count}, shape), concatenated({stride}, strides),
                      first * stride);
}

std::vector<Bundle> bundles_of(const Pattern& pattern, size_t rank) {
  const PatternNode& node = node_of(pattern);
  const int64_t step = step_of(node);
  if (step <= 1 || step >= node.keys || rank + 3 > Shape::kMaxRank) return {};
  // Dilated bands are square, so the queries are the last of the tokens.
  const int64_t skipped = node.keys - node.queries;
  const int64_t count = std::min(step, node.queries);
  std::array ends{node.queries % step, step - skipped % step, count};
  std::ranges::sort(ends);
  std::vector<Bundle> bundles;
  double tiles = 0;
  for (int64_t first = 0; const int64_t end : ends) {
    if (end == first || end > count) continue;
    const int64_t first_key = (first + skipped) % step;
    const Strands queries{step, first, end - first, ceil_div(node.queries - first, step)};
    const Strands keys{step, first_key, end - first, ceil_div(node.keys - first_key, step)};
    bundles.push_back({queries, keys, Cutter(keys, rank).cut(node, queries)});
    tiles += static_cast<double>(queries.count) * tiles_in(bundles.back().pattern);
    first = end;
  }
  constexpr double kLeastGain = 1.3;
  return kLeastGain * tiles < tiles_in(pattern) ? bundles : std::vector<Bundle>();
}

}  // namespace blksprs

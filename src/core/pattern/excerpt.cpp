#include "core/pattern/excerpt.hpp"

#include <numeric>

#include "core/layout/layout_impl.hpp"
#include "core/pattern/mask_function.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/overloaded.hpp"
#include "core/tensor/handle_access.hpp"

namespace blksprs {

Stretches::Stretches(std::vector<Interval> stretches) : stretches_(std::move(stretches)) {
  for (const auto& [begin, end] : stretches_) starts_.push_back(starts_.back() + end - begin);
}

Intervals Stretches::places_of(const Intervals& set) const {
  Intervals places;
  for (size_t n = 0; n < stretches_.size(); ++n) {
    const Interval own = stretches_[n];
    const int64_t shift = starts_[n] - own.begin;
    auto member = std::ranges::upper_bound(set, own.begin, {}, &Interval::end);
    for (; member != set.end() && member->begin < own.end; ++member) {
      append(places, std::max(member->begin, own.begin) + shift,
             std::min(member->end, own.end) + shift);
    }
  }
  return places;
}

Tensor Stretches::listed() const {
  Tensor all = allocate({size()}, DType::i64, Device::cpu());
  auto* const first = all.data<int64_t>();
  for (size_t n = 0; n < stretches_.size(); ++n)
    std::iota(first + starts_[n], first + starts_[n + 1], stretches_[n].begin);
  return all;
}

bool is_static(const Pattern& pattern) {
  const Overloaded is_on_host{
      [](const BandTerm&) { return true; },
      [](const NeighborhoodTerm&) { return true; },
      [](const SegmentTerm& term) { return term.ids->key_ids.device().is_cpu(); },
      [](const LayoutTerm& term) { return !impl_of(term.layout).is_on_gpu; },
      [](const BitmapTerm& term) { return term.words.device().is_cpu(); },
      [](const FunctionTerm& term) { return term.function->device().is_cpu(); },
      [](const auto&) { return false; }};
  bool holds = true;
  for_each_leaf(node_of(pattern),
                [&](const PatternNode& leaf, bool) { holds &= std::visit(is_on_host, leaf.term); });
  return holds;
}

Pattern excerpt_of(const Pattern& pattern, Stretches queries, Stretches keys) {
  const PatternNode& node = node_of(pattern);
  return pattern_of({fresh_id(), node.batch, node.per_sequence, queries.size(), keys.size(),
                     ExcerptTerm{detail::Access::pointer(pattern), std::move(queries),
                                 std::move(keys), std::make_shared<GpuPlans>()}});
}

}  // namespace blksprs

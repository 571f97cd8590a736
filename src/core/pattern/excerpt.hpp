// Some queries and some keys of a pattern, closed up into a pattern of their own.
#pragma once

#include <algorithm>
#include <memory>

#include "blksprs/pattern.hpp"
#include "core/pattern/intervals.hpp"

namespace blksprs {

struct GpuPlans;

/// Stretches of an axis, laid end to end in any order. A *place* counts along them.
class Stretches {
 public:
  /// None is empty.
  explicit Stretches(std::vector<Interval> stretches);

  int64_t size() const { return starts_.back(); }
  /// Where a place lies on the axis.
  int64_t operator[](int64_t place) const {
    const size_t n = holder_of(place);
    return stretches_[n].begin + place - starts_[n];
  }
  /// The places of the members of a set on the axis.
  Intervals places_of(const Intervals& set) const;
  /// `operator[]` for each place, in i64 on the CPU.
  Tensor listed() const;

  /// Calls `visit(first place, its interval on the axis)` for the pieces of these places.
  template <class Visit>
  void for_each_piece(Interval places, Visit visit) const {
    for (size_t n = holder_of(places.begin); places.begin < places.end; ++n) {
      const int64_t shift = stretches_[n].begin - starts_[n];
      const int64_t end = std::min(places.end, starts_[n + 1]);
      visit(places.begin, Interval{places.begin + shift, end + shift});
      places.begin = end;
    }
  }

 private:
  size_t holder_of(int64_t place) const {
    return std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
  }

  std::vector<Interval> stretches_;
  /// The first place of each, and then the size.
  std::vector<int64_t> starts_{0};
};

/// Query i and key j stand for the operand's `queries[i]` and `keys[j]`. Only the host plans it.
struct ExcerptTerm {
  std::shared_ptr<const detail::PatternNode> operand;
  Stretches queries;
  Stretches keys;
  std::shared_ptr<GpuPlans> plans;
};

/// Whether the host has all that the pattern is made of, and no part of it is chosen by the data.
bool is_static(const Pattern& pattern);

/// Of a static pattern. It must not be combined with others.
Pattern excerpt_of(const Pattern& pattern, Stretches queries, Stretches keys);

}  // namespace blksprs

#include "core/pattern/intervals.hpp"

#include <algorithm>
#include <bit>

#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

void append(Intervals& set, int64_t begin, int64_t end) {
  if (begin >= end) return;
  if (!set.empty() && begin <= set.back().end) {
    set.back().end = std::max(set.back().end, end);
  } else {
    set.push_back({begin, end});
  }
}

Intervals united(const Intervals& a, const Intervals& b) {
  Intervals result;
  auto x = a.begin();
  auto y = b.begin();
  while (x != a.end() || y != b.end()) {
    const bool from_a = y == b.end() || (x != a.end() && x->begin < y->begin);
    const Interval next = from_a ? *x++ : *y++;
    append(result, next.begin, next.end);
  }
  return result;
}

Intervals intersected(const Intervals& a, const Intervals& b) {
  Intervals result;
  auto x = a.begin();
  auto y = b.begin();
  while (x != a.end() && y != b.end()) {
    append(result, std::max(x->begin, y->begin), std::min(x->end, y->end));
    ++(x->end < y->end ? x : y);
  }
  return result;
}

Intervals complemented(const Intervals& set, int64_t extent) {
  Intervals result;
  int64_t gap = 0;
  for (const auto& [begin, end] : set) {
    append(result, gap, begin);
    gap = end;
  }
  append(result, gap, extent);
  return result;
}

Intervals set_bits(std::span<const uint64_t> words) {
  Intervals result;
  int64_t base = 0;
  for (const uint64_t word : words) {
    for (int bit = 0; bit < 64 && (word >> bit) != 0;) {
      const int begin = bit + std::countr_zero(word >> bit);
      bit = begin + std::countr_one(word >> begin);
      append(result, base + begin, base + bit);
    }
    base += 64;
  }
  return result;
}

Intervals touched_tiles(const Intervals& set, int64_t size) {
  Intervals tiles;
  for (const auto& [begin, end] : set) append(tiles, begin / size, ceil_div(end, size));
  return tiles;
}

int64_t total_length(const Intervals& set) {
  int64_t length = 0;
  for (const auto& [begin, end] : set) length += end - begin;
  return length;
}

}  // namespace blksprs

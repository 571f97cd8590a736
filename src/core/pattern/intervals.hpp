// Sets of keys, held as intervals so that their size does not grow with their length.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace blksprs {

struct Interval {
  int64_t begin;
  int64_t end;
};

/// Ascending and not empty; no two touch.
using Intervals = std::vector<Interval>;

/// Adds [begin, end), which starts no earlier than any interval in the set. It may be empty.
void append(Intervals& set, int64_t begin, int64_t end);

Intervals united(const Intervals& a, const Intervals& b);
Intervals intersected(const Intervals& a, const Intervals& b);
/// The rest of [0, extent).
Intervals complemented(const Intervals& set, int64_t extent);
/// The positions of the set bits, lowest bit first.
Intervals set_bits(std::span<const uint64_t> words);
/// The tiles of `size` keys that hold a key of the set.
Intervals touched_tiles(const Intervals& set, int64_t size);
/// The number of keys in the set.
int64_t total_length(const Intervals& set);

}  // namespace blksprs

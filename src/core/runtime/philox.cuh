// Philox4x32 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a pure function of a seed, an
// op's offset and a logical position, so that every device and tiling draws the same numbers.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

using RandomWords = std::array<uint32_t, 4>;

/// The random numbers of one op.
struct RandomStream {
  struct Start {
    uint64_t seed;
    uint64_t offset;
  };

  uint64_t seed = 0;
  uint64_t offset = 0;
  /// In a graph, the seed is in device memory, and the offset counts from the one there.
  const Start* replayed = nullptr;

  /// The same stream, with no more need for device memory.
  constexpr RandomStream resolved() const {
    return replayed == nullptr ? *this : RandomStream{replayed->seed, replayed->offset + offset};
  }

  /// For a stream that is resolved. Seven rounds are the fewest that pass the BigCrush tests.
  constexpr RandomWords operator()(uint64_t position, int rounds = 10) const {
    RandomWords words{low(position), high(position), low(offset), high(offset)};
    uint32_t key_low = low(seed);
    uint32_t key_high = high(seed);
    for (int round = 0; round < rounds; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * words[0];
      const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
      words = {high(second) ^ words[1] ^ key_low, low(second), high(first) ^ words[3] ^ key_high,
               low(first)};
      key_low += 0x9E3779B9;
      key_high += 0xBB67AE85;
    }
    return words;
  }

 private:
  static constexpr uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
  static constexpr uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
};

/// One op's dropout: an element is kept, and scaled, if its random word reaches the threshold.
struct DropoutRule {
  RandomStream random{};
  uint32_t threshold = 0;
  double scale = 1;

  constexpr bool active() const { return threshold > 0; }
};

}  // namespace blksprs

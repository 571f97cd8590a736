// The part of attention.hpp that kernels read.
#pragma once

#include "core/runtime/philox.cuh"

namespace blksprs {

constexpr int64_t kLargestHeadSize = 576;

/// Which of attention's weights dropout keeps. Each weight draws 16 random bits, and is kept if
/// that number reaches the threshold. A *word* decides on 32 weights at once: 16 neighbouring keys,
/// for two queries that lie 8 apart. Each random word holds one binary digit of all their numbers,
/// so comparing those takes one instruction for each digit. The nine lowest digits matter for one
/// weight in 128, so they are rotations of one random word.
class WeightDropout {
 public:
  constexpr WeightDropout(const DropoutRule& rule, int64_t queries, int64_t keys)
      : random_(rule.random),
        query_blocks_(static_cast<uint32_t>(ceil_div(queries, 16))),
        key_blocks_(static_cast<uint32_t>(ceil_div(keys, 16))) {
    const uint32_t threshold = std::min((rule.threshold / 0x8000 + 1) / 2, 0xFFFFU);
    for (int n = 0; n < kDigits; ++n) threshold_[n] = 0 - (threshold >> n & 1);
  }

  constexpr RandomStream random() const { return random_.resolved(); }

  /// The word that holds a pair, with a 1 for each weight that is kept. `head` is counted over the
  /// batch.
  constexpr uint32_t word(const RandomStream& random, uint64_t head, uint32_t query,
                          uint32_t key) const {
    const uint64_t block = (head * query_blocks_ + query / 16) * key_blocks_ + key / 16;
    const RandomWords first = random(block * 16 + query % 8 * 2, kRounds);
    const RandomWords second = random(block * 16 + query % 8 * 2 + 1, kRounds);
    uint32_t reaches = UINT32_MAX;
    for (int n = 0; n < kDigits; ++n) {
      const int own = n - kSharedDigits + 1;
      const uint32_t digit = own <= 0  ? first[0] << n | first[0] >> (32 - n) % 32
                             : own < 4 ? first[own]
                                       : second[own - 4];
      reaches = (digit & reaches) | (~threshold_[n] & (digit | reaches));
    }
    return reaches;
  }

  /// A pair's place in its word. A thread of a tensor core then finds its own in one byte.
  static constexpr uint32_t bit(uint32_t query, uint32_t key) {
    return (key & 6) * 4 + (key & 8) / 2 + (query & 8) / 4 + (key & 1);
  }

 private:
  static constexpr int kDigits = 16;
  static constexpr int kSharedDigits = 9;
  static constexpr int kRounds = 7;

  RandomStream random_;
  uint32_t query_blocks_;
  uint32_t key_blocks_;
  /// Each digit 32 times, from the lowest.
  std::array<uint32_t, kDigits> threshold_{};
};

}  // namespace blksprs

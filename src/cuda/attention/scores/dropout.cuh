#pragma once

#include "cuda/attention/scores/lane_pairs.cuh"

namespace blksprs::cuda {

/// Which of a warp's 16 × kCols weights dropout keeps. Each block of 16×16 has eight words of
/// WeightDropout, so the lanes draw four blocks at a time, and then hand each other their bits.
template <class Score, PlanRows kRows, int kCols>
class KeptWeights {
 public:
  __device__ KeptWeights(const Score& score, TilePlace place) : score_(score) {
    if constexpr (Score::kTraits.drops) draw(place);
  }

  /// What is left of the value at (r, c). Scaled weights could overflow f16, so forward scales its
  /// sums instead.
  template <class Scalar>
  __device__ Scalar unscaled(Scalar x, int r, int c) const {
    if constexpr (!Score::kTraits.drops) return x;
    const int far_half = c / 2 % 2;
    const int bit = kByQueries ? 4 * far_half + 2 * r + c % 2 : 4 * r + 2 * far_half + c % 2;
    return (bytes_[c / 16] >> (c / 4 % 4 * 8 + bit) & 1) != 0 ? x : 0;
  }
  template <class Scalar>
  __device__ Scalar scaled(Scalar x, int r, int c) const {
    return Score::kTraits.drops ? unscaled(x * score_.kept_scale.template as<Scalar>(), r, c) : x;
  }

 private:
  static constexpr bool kByQueries = kRows == PlanRows::queries;

  __device__ void draw(TilePlace place) {
    // The shuffles show that the lanes agree, so that Philox's keys stay in uniform registers.
    RandomStream random = score_.dropout.random();
    random = {__shfl_sync(kAllLanes, random.seed, 0), __shfl_sync(kAllLanes, random.offset, 0)};
    const uint32_t lane = tile::lane_index();
#pragma unroll
    for (int first = 0; first < kCols; first += 64) {
      const int col = place.col + first + lane % 4 * 16;
      const uint32_t word =
          score_.dropout.word(random, place.head, (kByQueries ? place.row : col) + lane / 4,
                              kByQueries ? col : place.row);
      uint32_t& bytes = bytes_[first / 64] = 0;
#pragma unroll
      for (int block = 0; block < std::min(kCols / 16, 4); ++block)
        bytes |= own_byte(word, block) << 8 * block;
      asm volatile("" : "+r"(bytes));  // so that it is drawn while the products run
    }
  }

  __device__ static uint32_t own_byte(uint32_t word, int block) {
    const uint32_t down = tile::lane_index() / 4;
    const uint32_t across = tile::lane_index() % 4 * 2;
    const auto of_pair = [&](uint32_t query, uint32_t key) {
      return __shfl_sync(kAllLanes, word, 4 * query + block) >> WeightDropout::bit(0, key);
    };
    if (kByQueries) return of_pair(down, across) & 0xFF;
    return (of_pair(across, down) & 0x55) | (of_pair(across + 1, down) & 0x55) << 1;
  }

  const Score& score_;
  /// One for each block.
  uint32_t bytes_[ceil_div(kCols, 64)];
};

}  // namespace blksprs::cuda

// The producer sends a tile's slices of the score's terms along with its matrices.
#pragma once

#include "cuda/attention/scores/term_slices.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

/// A member of a kernel's shared memory. If the slices need more than `kRoom` bytes it is empty,
/// and consumers read them from global memory.
template <class Score, PlanRows kRows, TileShape kShape, int kStages, int kRoom>
class TermStages {
  using Staged = StagedSlices<typename Score::Terms, kRows, kShape>;
  static constexpr bool kFit = kStages * Staged::kBytes <= kRoom;

 public:
  /// That arrive for each tile.
  static constexpr int kBytes = kFit ? Staged::kBytes : 0;

  __device__ void load(uint32_t step, const Score& score, uint32_t head, int row, int col,
                       tile::Barrier& arrival) {
    if constexpr (kBytes > 0) {
      Staged::for_each(score, head, row, col, [&](int offset, const void* source, int bytes) {
        tile::load_bytes(stages_[step % kStages] + offset / 16, source, bytes, arrival);
      });
    }
  }

  __device__ auto slices(uint32_t step, const Score& score, uint32_t head, int row, int col) const {
    if constexpr (kFit) {
      return Staged{tile::shared_address(stages_[step % kStages])};
    } else {
      return GlobalSlices<Score, kRows, kShape>{score, head, row, col};
    }
  }

 private:
  uint4 stages_[kStages][std::max(kBytes / 16, 1)];
};

/// What a block has left for those, beside its tiles.
constexpr int room_for_terms(int blocks, int tile_bytes) {
  constexpr int kNotesAndBarriers = 512;
  const int whole = (228 / blocks - 1) * 1024;
  return std::max(whole - tile_bytes - kNotesAndBarriers, 0);
}

}  // namespace blksprs::cuda

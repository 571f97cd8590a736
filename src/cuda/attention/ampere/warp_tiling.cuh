// How the mma.sync kernels share out a row of tiles.
#pragma once

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

/// A block's warps share kRows rows of the plan evenly, and visit kCols columns at a time.
template <class Element, int kHeadSize, int kTileRows, class ScoreType, int kWarpCount>
struct Tiling {
  using T = Element;
  using Score = ScoreType;
  static constexpr int kSize = kHeadSize;
  static constexpr TileShape kShape = mma_tile(kTileRows);
  static constexpr int kRows = kShape.rows;
  static constexpr int kCols = kShape.cols;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpRows = kRows / kWarps;
};

/// The shared memory of a block that owns queries: `kOwnTiles` with a row for each of those, two
/// stages of K and V, and each warp's bias.
template <class C, int kOwnTiles>
class StagedKeys {
  using T = typename C::T;
  using OwnTile = tile::SharedTile<T, C::kRows, C::kSize>;
  using KeyTile = tile::SharedTile<T, C::kCols, C::kSize>;
  static constexpr int kBiasAt = kOwnTiles * OwnTile::kBytes + 4 * KeyTile::kBytes;
  static constexpr int kBiasBytes = 16 * C::kCols * C::Score::kTraits.bias_bytes;

 public:
  static constexpr int kBytes = kBiasAt + C::kWarps * kBiasBytes;

  __device__ StagedKeys(const AttentionInputs<T>& in, const Task& task)
      : task_(task), k_(in.keys_of(task.head)), v_(in.values_of(task.head)) {}

  __device__ static OwnTile own(int n) {
    return OwnTile(tile::shared_memory() + n * OwnTile::kBytes);
  }
  __device__ static BiasStage<C::kCols> bias() {
    return BiasStage<C::kCols>(tile::shared_memory() + kBiasAt + tile::warp_index() * kBiasBytes);
  }

  /// Calls `begin()` once all copies so far have arrived, and then for each of the task's tiles
  /// `visit(what begin gave, tile, the next one's column, K, V)`, while that next one arrives.
  /// Returns what `begin` gave.
  template <class Begin, class Visit>
  __device__ auto for_each_tile(Begin begin, Visit visit) const {
    PlannedTile current = task_.tile(0);
    PlannedTile next = task_.tile(1);
    fetch(0, current);
    tile::await_copies();
    const auto begun = begin();
    for (int step = 0; step < task_.tile_count; ++step) {
      fetch(step + 1, next);
      const PlannedTile after_next = task_.tile(step + 2);
      visit(begun, current, next.col, staged(step, 0), staged(step, 1));
      current = next;
      next = after_next;
      tile::await_copies();  // the next stage has arrived, and every warp is done with this one
    }
    return begun;
  }

 private:
  __device__ static KeyTile staged(int step, int n) {
    return KeyTile(own(kOwnTiles).corner(0, 0) + (step % 2 * 2 + n) * KeyTile::kBytes);
  }

  __device__ void fetch(int step, PlannedTile tile) const {
    if (step >= task_.tile_count) return;
    staged(step, 0).template load_async<C::kThreads>(k_.from(tile.col * C::kCols));
    staged(step, 1).template load_async<C::kThreads>(v_.from(tile.col * C::kCols));
  }

  const Task& task_;
  tile::GlobalMatrix<T> k_;
  tile::GlobalMatrix<T> v_;
};

}  // namespace blksprs::cuda

// Attention for up to 16 queries over many keys, with the maths of forward.cuh. It is bound by
// reading K and V, so it reads them once, from every multiprocessor.
//
// Tiling: a block is one warp. Its 16 rows are the queries of all the heads that share K, V and the
// pattern, and it takes one split of their tiles of 32 keys, through a ring of three stages.
// With heads wider than 256, tiles have 16 keys, and Q lies in shared memory. If K and V
// are in pages, each lane looks up where one of the tile's keys lies.
#pragma once

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/scores/score.cuh"
#include "cuda/attention/scores/softmax.cuh"
#include "cuda/attention/scores/visibility.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kStages = 3;

template <class Element, int kHeadSize, class ScoreType>
struct Config {
  using Score = ScoreType;
  using T = Element;
  static constexpr int kSize = kHeadSize;
  static constexpr int kValueSize = std::min(kSize, 256);
  static constexpr int kKeys = decoded_keys(kSize);
  static constexpr bool kHoldsQueries = kSize <= 256;
  using QueryTile = SharedTile<T, 16, kSize>;
  using KeyTile = SharedTile<T, kKeys, kSize>;
  using ValueTile = SharedTile<T, kKeys, kValueSize>;
  static constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;
  static constexpr int kBytes = kStages * kStageBytes + (kHoldsQueries ? 0 : QueryTile::kBytes);
  /// The splits count on these, so the registers must not allow fewer. More than 12 would spill.
  static constexpr int kBlocks = std::min(kLimits.blocks_that_fit(kBytes), 12);
};
template <class C>
constexpr Footprint kFootprint{kWarpSize, C::kBlocks, C::kBytes};

/// One of a lane's two rows. Past the pack's end it repeats the last.
struct LaneRow {
  uint32_t head;
  int query;
};

template <class T, int kSize>
__device__ RegisterTile<T, 16, kSize> read_queries(const MatrixStack<T>& q,
                                                   const LaneRow (&rows)[2], int col = 0) {
  RegisterTile<T, 16, kSize> tile(Unset{});
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const GlobalMatrix<T> own =
        q[rows[r].head].from(rows[r].query, col + Accumulator<16, 16>::first_col());
#pragma unroll
    for (int c = 0; c < kSize / 8; ++c)
      tile.pair(r, c) = 8 * c < own.cols ? *reinterpret_cast<uint32_t*>(own.data + 8 * c) : 0;
  }
  return tile;
}

/// As the left side of a product.
template <class C>
__device__ auto own_queries(const MatrixStack<typename C::T>& q, const LaneRow (&rows)[2]) {
  if constexpr (C::kHoldsQueries) {
    return read_queries<typename C::T, C::kSize>(q, rows);
  } else {
    const typename C::QueryTile tile(shared_memory() + kStages * C::kStageBytes);
#pragma unroll
    for (int col = 0; col < C::kSize; col += 64)
      tile.store(0, read_queries<typename C::T, 64>(q, rows, col), col);
    return tile.view();
  }
}

/// Products become scores, in powers of 2 for a softmax. A bad index gives NaN, so that the merge
/// does the split again if the pair is visible.
template <class Scores, class Score>
__device__ void to_scores(Scores& products, const Score& score, const LaneRow (&rows)[2],
                          int first_key) {
  constexpr float kUnit = Score::kTraits.softmax ? kLog2E : 1;
  if constexpr (!Score::kTraits.is_given) return products *= score.scale.as() * kUnit;
  // A loop over a copy in memory, so that a long expression stands only twice. The lookups of a
  // short one then overlap.
  constexpr int kCopies = Score::kTraits.is_heavy ? 2 : 8;
  Scores copy = products;
#pragma unroll kCopies
  for (int n = 0; n < 2 * Scores::kLaneCols; ++n) {
    const LaneRow row = n % 2 == 0 ? rows[0] : rows[1];
    const int key = min(first_key + Scores::first_col() + Scores::col_step(n / 2), score.keys - 1);
    float& x = copy.values[n % 2][n / 2];
    ExactPair<float> pair(score, x, row.head, row.query, key);
    x = saturated_sum(score.exact(pair).value, kUnit, 0);
    if (pair.has_fault()) x = NAN;
  }
  products = copy;
}

template <class C>
__global__ void __launch_bounds__(kWarpSize, C::kBlocks)
    attention_decode(const __grid_constant__ Decoding<typename C::T> args,
                     const __grid_constant__ typename C::Score score) {
  using T = typename C::T;
  using Scores = Accumulator<16, C::kKeys>;
  constexpr int kSize = C::kSize;
  constexpr int kKeys = C::kKeys;
  const auto k = [](int step) {
    return typename C::KeyTile(shared_memory() + step % kStages * C::kStageBytes);
  };
  const auto v = [&](int step) {
    return typename C::ValueTile(k(step).corner(0, 0) + C::KeyTile::kBytes);
  };
  await_last_kernel();
  const int queries = args.in.q.rows();
  const uint32_t first_head = blockIdx.x / args.pack_blocks * args.pack_heads;
  const int first_row = blockIdx.x % args.pack_blocks * 16;
  const int row_count = min(args.pack_heads * queries - first_row, 16);
  const Task task = args.schedule.task(first_head, 0).part(blockIdx.y, gridDim.y);

  const GlobalMatrix<T> keys = args.in.keys_of(first_head);
  const GlobalMatrix<T> values = args.in.values_of(first_head);
  const auto own_row = [&](PlannedTile tile) {
    return args.pages.row_of(first_head, tile.col * kKeys + lane_index() % kKeys);
  };
  const auto fetch = [&](int step) {
    if (step < task.tile_count && args.pages) {
      const int row = own_row(task.tile(step));
      k(step).template gather_async<Reuse::none>(keys, row);
      v(step).template gather_async<Reuse::none>(values, row);
    } else if (step < task.tile_count) {
      const int key = task.tile(step).col * kKeys;
      k(step).template load_async<kWarpSize, Reuse::none>(keys.from(key));
      v(step).template load_async<kWarpSize, Reuse::none>(values.from(key));
    }
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) fetch(step);

  LaneRow rows[2];
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + min(Scores::row(r), row_count - 1);
    rows[r] = {first_head + row / queries, row % queries};
  }
  const auto q = own_queries<C>(args.in.q, rows);
  Accumulator<16, C::kValueSize> out;
  SoftmaxFor<typename C::Score, 16, false> softmax(1);
  for (int step = 0; step < task.tile_count; ++step) {
    __syncwarp();  // every lane is done with the last stage
    fetch(step + kStages - 1);
    const PlannedTile tile = task.tile(step);
    const uint32_t present = __ballot_sync(kAllLanes, own_row(tile) >= 0);
    await_commits<kStages - 1>();
    Scores scores;
    multiply<kSize>(scores, q, k(step).view());
    to_scores(scores, score, rows, tile.col * kKeys);
    VisibleBits<16, kKeys>([&](int row, int) {
      return present & args.schedule.mask_word(tile, {queries, kKeys},
                                               row < 8 ? rows[0].query : rows[1].query);
    }).hide(scores, C::Score::kTraits.softmax ? -INFINITY : 0);
    softmax.absorb(scores).apply(out);
    multiply<kKeys>(out, RegisterTile<T, 16, kKeys>(scores), v(step).transposed());
  }

  const int64_t target = blockIdx.y * args.all_rows + int64_t{first_head} * queries + first_row;
  // The merge decides whether to trust them: a split that is far below the others does no harm.
  softmax.finish(args.log_sum_exps + target, row_count, INFINITY).apply(out);
  out.for_each([&](float x, int r, int c) {
    const int col = out.first_col() + out.col_step(c);
    if (out.row(r) < row_count && col < args.width)
      args.outs[(target + out.row(r)) * args.width + col] = x;
  });
}

}  // namespace blksprs::cuda

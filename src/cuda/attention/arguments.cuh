// An attention problem as kernels see it: matrices by head, and a row of tiles for each block.
#pragma once

#include "core/tile_plan.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/launch.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

/// A [batch, heads, rows, cols] tensor.
template <class T>
class HeadMatrices {
 public:
  HeadMatrices(const Context& context, const Tensor& x)
      : first_{context.use<T>(x), x.strides()[2], static_cast<int>(x.size(2)),
               static_cast<int>(x.size(3))},
        batch_stride_(x.strides()[0]),
        head_stride_(x.strides()[1]),
        heads_(static_cast<uint32_t>(x.size(1))) {}

  __host__ __device__ int rows() const { return first_.rows; }

  /// Head number `head`, counted over the batch.
  __device__ tile::GlobalMatrix<T> operator[](uint32_t head) const {
    tile::GlobalMatrix<T> matrix = first_;
    matrix.data += head / heads_ * batch_stride_ + head % heads_ * head_stride_;
    return matrix;
  }

 private:
  tile::GlobalMatrix<T> first_;
  int64_t batch_stride_;
  int64_t head_stride_;
  uint32_t heads_;
};

/// A block's work: one row of tiles of one head.
struct Task {
  uint32_t head;
  int row;
  int tile_count;
  const PlannedTile* tiles;

  /// Past the end it gives a tile that is never used.
  __device__ PlannedTile tile(int index) const {
    return index < tile_count ? tiles[index] : PlannedTile{};
  }
};

/// Hands a plan's rows to blocks. Heads go in groups that fit L2 together, and within a group the
/// longest rows start first, so that the grid ends on short ones.
class Schedule {
 public:
  /// `head_bytes` is how much of one head's memory its blocks share.
  Schedule(const Context& context, const AttentionProblem& problem, const TilePlan& plan,
           int64_t head_bytes)
      : rows_(context.use<PlannedRow>(plan.rows)),
        tiles_(context.use<PlannedTile>(plan.tiles)),
        masks_(context.use<uint64_t>(plan.masks)),
        pattern_batch_(problem.pattern_batch),
        rows_per_head_(static_cast<uint32_t>(plan.rows_per_batch)),
        heads_(problem.q.size(0) * problem.q.size(1)),
        ranks_(rows_per_head_) {
    const int64_t budget = context.attribute(cudaDevAttrL2CacheSize) * int64_t{2} / 3;
    group_ = static_cast<uint32_t>(std::clamp<int64_t>(budget / head_bytes, 1, heads_));
  }

  int64_t blocks() const { return heads_ * ranks_; }
  uint32_t rows_per_head() const { return rows_per_head_; }
  /// Only the `rank`-th longest row of each head.
  void restrict_to(uint32_t rank) {
    first_rank_ = rank;
    ranks_ = 1;
  }

  __device__ Task task() const {
    const uint32_t first_head = blockIdx.x / (group_ * ranks_) * group_;
    const uint32_t within = blockIdx.x % (group_ * ranks_);
    const uint32_t group = min(group_, static_cast<uint32_t>(heads_) - first_head);
    const uint32_t head = first_head + within % group;
    const PlannedRow row =
        rows_[pattern_batch_(head) * rows_per_head_ + first_rank_ + within / group];
    return {head, row.row, row.tile_count, tiles_ + row.first_tile};
  }

  /// A partial tile's mask, a word for each of its `rows`. Tiles are at most 64 wide.
  __device__ const uint64_t* mask(PlannedTile tile, int rows) const {
    return masks_ + int64_t{tile.mask} * rows;
  }

 private:
  const PlannedRow* rows_;
  const PlannedTile* tiles_;
  const uint64_t* masks_;
  BatchMap pattern_batch_;
  uint32_t rows_per_head_;
  int64_t heads_;
  uint32_t ranks_;
  uint32_t first_rank_ = 0;
  uint32_t group_;
};

/// What every attention kernel reads. T is the element type.
template <class T>
struct AttentionInputs {
  using Scalar = std::conditional_t<std::is_same_v<T, double>, double, float>;

  AttentionInputs(const Context& context, const AttentionProblem& problem)
      : q(context, problem.q),
        k(context, problem.k),
        v(context, problem.v),
        scale(static_cast<Scalar>(problem.scale)),
        dropout(problem.dropout),
        kept_scale(static_cast<Scalar>(problem.dropout.scale)) {}

  /// The random words of the four weights that share (query, key)'s.
  __device__ RandomWords draw(uint32_t head, int query, int key) const {
    return dropout.random(WeightDraw::position(head, q.rows(), k.rows(), query, key));
  }

  HeadMatrices<T> q;
  HeadMatrices<T> k;
  HeadMatrices<T> v;
  Scalar scale;
  DropoutRule dropout;
  Scalar kept_scale;
};

inline int64_t bytes_per_head(const Tensor& x) {
  return x.size(2) * x.size(3) * element_size(x.dtype());
}

}  // namespace blksprs::cuda

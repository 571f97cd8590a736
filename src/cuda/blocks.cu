// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block n at (batch, row, col) and
// block size S. Positions beyond the shape are padding.
//
// Tiling: a thread for each stored element, moved by its width.
#include <bit>

#include "core/copy.hpp"
#include "core/kernels/blocks.hpp"
#include "core/layout_impl.hpp"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/words.cuh"

namespace blksprs::cuda {
namespace {

enum class Move { dense_to_values, values_to_dense, values_to_values };

struct Geometry {
  const Block* blocks;
  int64_t count;  ///< of stored elements
  int log_size;
  int64_t rows;
  int64_t cols;
  int64_t dense_strides[3];
};

template <class Word>
__global__ void move_elements(Move move, Geometry geometry, const Word* source, Word* target) {
  const int64_t stored = item_index();
  if (stored >= geometry.count) return;
  const int shift = geometry.log_size;
  const Block block = geometry.blocks[stored >> 2 * shift];
  const int64_t row = (block.row << shift) + (stored >> shift) % (1 << shift);
  const int64_t col = (block.col << shift) + stored % (1 << shift);
  const bool inside = row < geometry.rows && col < geometry.cols;
  const int64_t* strides = geometry.dense_strides;
  const int64_t dense = block.batch * strides[0] + row * strides[1] + col * strides[2];
  if (move != Move::values_to_dense) {
    target[stored] = inside ? source[move == Move::dense_to_values ? dense : stored] : 0;
  } else if (inside) {
    target[dense] = source[stored];
  }
}

/// Returns `target`.
Tensor run(Move move, const Layout& layout, const Tensor& source, const Tensor& target) {
  const Context context(source.device());
  const Tensor coordinates = coordinate_table(layout, source.device());
  const Shape& strides = (move == Move::dense_to_values ? source : target).strides();
  const Geometry geometry{context.use<Block>(coordinates),
                          values_shape(layout).numel(),
                          std::countr_zero(static_cast<unsigned>(layout.block_size())),
                          impl_of(layout).rows(),
                          impl_of(layout).cols(),
                          {strides[0], strides[1], strides[2]}};
  with_word_type(source.dtype(), [&]<class Word>(Word) {
    launch(context, move_elements<Word>, thread_per_item(geometry.count), move, geometry,
           context.use<Word>(source), context.use<Word>(target));
  });
  return target;
}

class Blocks : public BlockKernels {
  Tensor take(const Tensor& dense, const Layout& layout) const override {
    return run(Move::dense_to_values, layout, dense,
               allocate(values_shape(layout), dense.dtype(), dense.device()));
  }

  void put(const Tensor& values, const Layout& layout, const Tensor& dense) const override {
    run(Move::values_to_dense, layout, contiguous_of(values), dense);
  }

  Tensor zero_padding(const Tensor& values, const Layout& layout) const override {
    return run(Move::values_to_values, layout, contiguous_of(values), allocate_like(values));
  }
};

}  // namespace

const BlockKernels& block_kernels() {
  static const Blocks kernels;
  return kernels;
}

}  // namespace blksprs::cuda

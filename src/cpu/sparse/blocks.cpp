// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block n at (batch, row, col) and
// block size S; positions beyond the shape are padding. Also transposing, and moving pieces of
// blocks.
//
// Tiling: one block at a time.
#include "core/kernels/sparse/blocks.hpp"

#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"
#include "cpu/sparse/stored_blocks.hpp"

namespace blksprs::cpu {
namespace {

/// Calls `body(source's elements, target's elements)`, as their stored type, and returns `target`.
template <class Body>
Tensor moved(const Tensor& source, Tensor target, Body body) {
  with_stored_type(source.dtype(), [&]<class T>(T) {
    body(static_cast<const T*>(source.data<void>()), static_cast<T*>(target.data<void>()));
  });
  return target;
}

Tensor zeros_of(const Shape& shape, const Tensor& like) {
  return filled(shape, 0, like.dtype(), like.device());
}

int64_t dense_offset(const Shape& strides, const StoredBlock& block, int64_t i, int64_t j) {
  return block.batch * strides[0] + (block.top + i) * strides[1] + (block.left + j) * strides[2];
}

/// Calls `visit(offset among the source's values, offset among the target's)` for each element of
/// each piece. One thread has all the pieces of a target block.
template <class Visit>
void for_each_moved_element(const PieceTable& table, int64_t source_size, Visit visit) {
  const auto* pieces = static_cast<const Piece*>(table.pieces.data<void>());
  const auto* offsets = table.offsets.data<int64_t>();
  const int64_t size = table.target_shape[1];
  parallel_for(table.target_shape[0], size * size, [&](int64_t begin, int64_t end) {
    for (const Piece& piece : std::span(pieces + offsets[begin], pieces + offsets[end])) {
      for (int64_t i = 0; i < piece.height; ++i) {
        const int64_t from =
            (piece.source * source_size + piece.source_row + i) * source_size + piece.source_col;
        const int64_t to = (piece.target * size + piece.target_row + i) * size + piece.target_col;
        for (int64_t j = 0; j < piece.width; ++j) visit(from + j, to + j);
      }
    }
  });
}

class Blocks : public BlockKernels {
  Tensor to_sparse(const Tensor& dense, const Layout& layout) const override {
    const Shape& strides = dense.strides();
    return moved(dense, zeros_of(values_shape(layout), dense), [&](auto* in, auto* out) {
      for_each_block(layout, [&](const StoredBlock& block) {
        block.for_each([&](auto i, auto j) {
          out[block.offset(i, j)] = in[dense_offset(strides, block, i, j)];
        });
      });
    });
  }

  Tensor to_dense(const Tensor& values, const Layout& layout, double fill) const override {
    const auto& impl = impl_of(layout);
    const Tensor dense =
        filled({impl.batch_count, impl.rows(), impl.cols()}, fill, values.dtype(), values.device());
    const Shape& strides = dense.strides();
    return moved(contiguous_of(values), dense, [&](auto* in, auto* out) {
      for_each_block(layout, [&](const StoredBlock& block) {
        block.for_each([&](auto i, auto j) {
          out[dense_offset(strides, block, i, j)] = in[block.offset(i, j)];
        });
      });
    });
  }

  Tensor zero_padding(const Tensor& values, const Layout& layout) const override {
    return moved(contiguous_of(values), zeros_like(values), [&](auto* in, auto* out) {
      for_each_block(layout, [&](const StoredBlock& block) {
        block.for_each([&](auto i, auto j) { out[block.offset(i, j)] = in[block.offset(i, j)]; });
      });
    });
  }

  Tensor transpose(const Tensor& values, const Layout& layout) const override {
    const Layout flipped = layout.transposed();
    return moved(contiguous_of(values), zeros_like(values), [&](auto* in, auto* out) {
      for_each_block(flipped, [&](const StoredBlock& block) {
        const int64_t size = block.size;
        const int64_t source =
            impl_of(layout).find({block.batch, block.left / size, block.top / size});
        block.for_each(
            [&](auto i, auto j) { out[block.offset(i, j)] = in[(source * size + j) * size + i]; });
      });
    });
  }

  Tensor copy_pieces(const Tensor& values, const PieceTable& table) const override {
    return moved(contiguous_of(values), zeros_of(table.target_shape, values),
                 [&](auto* in, auto* out) {
                   for_each_moved_element(table, values.size(1),
                                          [&](int64_t from, int64_t to) { out[to] = in[from]; });
                 });
  }

  Tensor sum_pieces(const Tensor& values, const PieceTable& table) const override {
    const Rows<double> in(values);
    const Rows<double> out(filled(table.target_shape, 0, DType::f64, values.device()));
    for_each_moved_element(table, values.size(1),
                           [&](int64_t from, int64_t to) { out.data()[to] += in.data()[from]; });
    return out.as(values.dtype());
  }
};

}  // namespace

const BlockKernels& block_kernels() {
  static const Blocks kernels;
  return kernels;
}

}  // namespace blksprs::cpu

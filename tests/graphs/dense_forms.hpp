// Sparse tensors and layouts as dense tensors on the CPU, and the formulas that several twins
// share. None of it calls a sparse op.
#pragma once

#include <limits>

#include "graphs/graph.hpp"

namespace blksprs::testing::graphs {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Floating values come in f64. Throws if the padding of an edge block is not zero.
Tensor dense_on_host(const AnyTensor& x);

/// Whether each element lies in one of the layout's blocks.
Tensor stored(const Layout& layout);
/// The place of each element among the values, or 0 if it is absent.
Tensor storage_order(const Layout& layout);
/// The blocks that hold an element other than zero.
Layout covering(const Tensor& elements, int block_size);
/// The layout for each entry of a batch.
Layout for_batch(const Layout& layout, const Shape& shape);
/// The blocks of a product to which stored elements contribute.
Layout product_of(const Tensor& stored_left, const Tensor& stored_right, int block_size);

/// The shape without its last two axes.
Shape batch_of(const Shape& shape);
/// [batch..., rows, cols].
Shape matrices(Shape batch, int64_t rows, int64_t cols);
/// The shape with one extent replaced.
Shape with_extent(Shape shape, int dim, int64_t extent);

/// Far from 0 its slope, 1 - tanh², is a small difference of terms near 1.
Tensor tanh_formula(const Tensor& x, Rounding rounded);

/// The parts of a softmax along the last axis. A row of -∞ has powers of 0 and a total of 1.
struct Exponentials {
  Exponentials(const Tensor& x, Rounding rounded);

  Tensor peak;
  Tensor powers;
  Tensor total;
};
/// Its gradient is a difference, and one side of it comes from the rounded result.
Tensor softmax_formula(const Tensor& x, Rounding rounded);

}  // namespace blksprs::testing::graphs

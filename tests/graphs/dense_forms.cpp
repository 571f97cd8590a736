#include "graphs/dense_forms.hpp"

#include <algorithm>

namespace blksprs::testing::graphs {
namespace {

/// The block that each of `extent` rows or columns lies in.
Tensor block_numbers(int64_t extent, int block_size) {
  return (Tensor::arange(extent, DType::f64) / block_size).to(DType::i64);
}

int64_t count_nonzero(const Tensor& x) { return sum(x != 0).item<int64_t>(); }

Tensor assembled(const Layout& layout, const Tensor& blocks) {
  Tensor dense = Tensor::zeros(layout.shape(), DType::f64);
  const int64_t size = layout.block_size();
  const int64_t rows = dense.size(-2);
  const int64_t cols = dense.size(-1);
  const double* source = blocks.data<double>();
  auto* const target = dense.data<double>();
  for (const Block& block : layout.blocks()) {
    const int64_t top = block.row * size;
    const int64_t left = block.col * size;
    for (int64_t row = top; row < top + size; ++row, source += size) {
      if (row >= rows) continue;
      std::copy_n(source, std::min(size, cols - left),
                  target + (block.batch * rows + row) * cols + left);
    }
  }
  if (count_nonzero(dense) != count_nonzero(blocks)) throw Error("the padding is not zero");
  return dense;
}

}  // namespace

Tensor dense_on_host(const AnyTensor& x) {
  const Tensor values = x.values().detach().to(Device::cpu()).to(DType::f64).contiguous();
  const Tensor dense = x.is_sparse() ? assembled(x.sparse().layout(), values) : values;
  return is_floating(x.dtype()) ? dense : dense.to(x.dtype());
}

Tensor stored(const Layout& layout) {
  Tensor elements = layout.grid();
  for (const int dim : {-1, -2}) {
    elements =
        index_select(elements, dim, block_numbers(layout.shape().end()[dim], layout.block_size()));
  }
  return elements;
}

Tensor storage_order(const Layout& layout) {
  const Shape shape{layout.block_count(), layout.block_size(), layout.block_size()};
  const Tensor places = Tensor::arange(shape.numel(), DType::i64).reshape(shape);
  return dense_on_host(BlksprsTensor(layout, places));
}

Layout covering(const Tensor& elements, int block_size) {
  Tensor counts = (elements != 0).to(DType::i32);
  for (const int dim : {-2, -1}) {
    const int64_t extent = counts.size(dim);
    const Shape fewer = with_extent(counts.shape(), dim, (extent + block_size - 1) / block_size);
    counts =
        index_add(Tensor::zeros(fewer, DType::i32), dim, block_numbers(extent, block_size), counts);
  }
  return Layout::from_grid(counts, block_size, elements.shape());
}

Layout for_batch(const Layout& layout, const Shape& shape) {
  const Tensor grid = layout.grid();
  return Layout::from_grid(grid.expand(matrices(batch_of(shape), grid.size(-2), grid.size(-1))),
                           layout.block_size(), shape);
}

Layout product_of(const Tensor& stored_left, const Tensor& stored_right, int block_size) {
  return covering(matmul(stored_left.to(DType::f32), stored_right.to(DType::f32)), block_size);
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape matrices(Shape batch, int64_t rows, int64_t cols) {
  batch.push_back(rows);
  batch.push_back(cols);
  return batch;
}

Shape with_extent(Shape shape, int dim, int64_t extent) {
  (dim < 0 ? shape.end() : shape.begin())[dim] = extent;
  return shape;
}

Tensor tanh_formula(const Tensor& x, Rounding rounded) {
  const Tensor peak = abs(x.detach());
  const Tensor rising = exp(x - peak);
  const Tensor falling = exp(-x - peak);
  return (rising - falling) / rounded(rising + falling);
}

Exponentials::Exponentials(const Tensor& x, Rounding rounded) {
  const Tensor largest = x.size(-1) == 0 ? sum(x.detach(), -1, true) : amax(x.detach(), -1, true);
  peak = where(largest == -kInfinity, 0, largest);
  powers = rounded(exp(x - peak));
  total = sum(powers, -1, true);
  total = where(total == 0, 1, total);
}

Tensor softmax_formula(const Tensor& x, Rounding rounded) {
  const Exponentials parts(x, rounded);
  return parts.powers / rounded(parts.total.expand(x.shape()));
}

}  // namespace blksprs::testing::graphs

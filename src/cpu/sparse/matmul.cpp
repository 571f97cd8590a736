// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ, over the block pairs that both factors have.
//
// Tiling: one block of the result at a time. A dense result is cut into blocks only along a sparse
// factor, and two dense factors are multiplied over their whole depth at once.
#include "core/kernels/sparse/matmul.hpp"

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"
#include "cpu/sparse/stored_blocks.hpp"

namespace blksprs::cpu {
namespace {

/// A range of rows of a factor, or of its depth.
struct Range {
  int64_t first;
  int64_t count;
};

template <class T>
class FactorReader {
 public:
  explicit FactorReader(const Factor& factor)
      : factor_(factor),
        data_(factor.data),
        rows_(factor.transposed ? factor.layout.transposed() : factor.layout) {}

  bool is_sparse() const { return rows_.defined(); }

  /// The depths, in blocks, at which a sparse factor has a block in these rows.
  std::span<const int32_t> depths(int64_t batch, Range rows) const {
    return impl_of(rows_).row(factor_.batch(batch), rows.first / rows_.block_size());
  }

  /// Calls `f` with a part of the factor; for a sparse one that is a stored block, less its
  /// padding.
  template <class F>
  void with_part(int64_t batch, Range rows, Range depth, F f) const {
    const Eigen::OuterStride<> stride(factor_.data.shape()[2]);
    if (!is_sparse()) {
      T* first_row = data_[factor_.batch(batch) * factor_.data.shape()[1] + rows.first].data();
      return f(MatrixMap<T>(first_row + depth.first, rows.count, depth.count, stride));
    }
    const int64_t size = rows_.block_size();
    Block block(factor_.batch(batch), rows.first / size, depth.first / size);
    if (factor_.transposed) std::swap(block.row, block.col);
    T* values = data_[impl_of(factor_.layout).find(block) * size].data();
    if (factor_.transposed)
      return f(MatrixMap<T>(values, depth.count, rows.count, stride).transpose());
    f(MatrixMap<T>(values, rows.count, depth.count, stride));
  }

 private:
  const Factor& factor_;
  Rows<T> data_;
  Layout rows_;
};

template <class T>
class Multiplier {
 public:
  explicit Multiplier(const SparseProduct& product)
      : product_(product), a_(product.a), b_(product.b) {}

  Tensor run() const {
    const SparseProduct& p = product_;
    const bool dense = !p.out.defined();
    const Rows<T> c(filled(dense ? Shape{p.batch_count, p.rows, p.cols} : values_shape(p.out), 0,
                           kTypeOf<T>, Device::cpu()));
    if (dense) {
      fill_dense(c);
    } else {
      for_each_block(p.out, [&](const StoredBlock& block) {
        add_tile(block.batch, {block.top, block.height}, {block.left, block.width},
                 c.data() + block.offset(0, 0), block.size);
      });
    }
    return c.as(p.a.data.dtype());
  }

 private:
  static constexpr int64_t kDenseTile = 512;

  void fill_dense(const Rows<T>& c) const {
    const SparseProduct& p = product_;
    const int64_t height = a_.is_sparse() ? p.block_size : kDenseTile;
    const int64_t width = b_.is_sparse() ? p.block_size : kDenseTile;
    const int64_t down = ceil_div(p.rows, height);
    const int64_t across = ceil_div(p.cols, width);
    parallel_for(p.batch_count * down * across, height * width, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t batch = tile / across / down;
        const int64_t top = tile / across % down * height;
        const int64_t left = tile % across * width;
        add_tile(batch, {top, std::min(height, p.rows - top)},
                 {left, std::min(width, p.cols - left)}, &c[batch * p.rows + top][left], p.cols);
      }
    });
  }

  void add_tile(int64_t batch, Range rows, Range cols, T* corner, int64_t stride) const {
    MatrixMap<T> tile(corner, rows.count, cols.count, Eigen::OuterStride<>(stride));
    const auto add = [&](Range depth) {
      a_.with_part(batch, rows, depth, [&](const auto& x) {
        b_.with_part(batch, cols, depth,
                     [&](const auto& y) { tile.noalias() += x * y.transpose(); });
      });
    };
    if (!a_.is_sparse() && !b_.is_sparse()) return add({0, product_.depth});
    const auto of_a = a_.is_sparse() ? a_.depths(batch, rows) : b_.depths(batch, cols);
    const auto of_b = b_.is_sparse() ? b_.depths(batch, cols) : of_a;
    const int64_t size = product_.block_size;
    for (const int64_t k : of_a.size() < of_b.size() ? of_a : of_b) {
      const auto other = of_a.size() < of_b.size() ? of_b : of_a;
      if (std::binary_search(other.begin(), other.end(), k))
        add({k * size, std::min(size, product_.depth - k * size)});
    }
  }

  const SparseProduct& product_;
  FactorReader<T> a_;
  FactorReader<T> b_;
};

class SparseMatmul : public SparseMatmulKernels {
  Tensor multiply(const SparseProduct& product) const override {
    return with_float_type(product.a.data.dtype(),
                           [&]<class T>(T) { return Multiplier<T>(product).run(); });
  }
};

}  // namespace

const SparseMatmulKernels& sparse_matmul_kernels() {
  static const SparseMatmul kernels;
  return kernels;
}

}  // namespace blksprs::cpu

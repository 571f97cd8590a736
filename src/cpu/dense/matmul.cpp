// c[n] = a[n] b[n] + bias + addend, by Eigen's matrix product, which reads transposed operands in
// place.
//
// Tiling: one task for each batch entry and band of c along its longer side.
#include "core/kernels/dense/matmul.hpp"

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// x as a stack of type T, with adjacent columns or adjacent rows.
template <class T>
Tensor readable(const Tensor& x) {
  const int64_t row_stride = x.strides()[x.dim() - 2];
  const int64_t col_stride = x.strides().back();
  if (x.dtype() != kTypeOf<T> || (row_stride != 1 && col_stride != 1) || row_stride == 0 ||
      col_stride == 0)
    return readable<T>(copy_of(x, kTypeOf<T>));
  return x.dim() == 3 ? x : strided_view(x, with_rank(x.shape(), 3), with_rank(x.strides(), 3));
}

/// Calls `f` with matrix `index` of a readable x.
template <class T, class F>
void with_matrix(const Tensor& x, int64_t index, F f) {
  T* data = x.data<T>() + index * x.strides()[0];
  if (x.strides()[2] == 1) {
    f(MatrixMap<T>(data, x.size(1), x.size(2), Eigen::OuterStride<>(x.strides()[1])));
  } else {
    f(MatrixMap<T>(data, x.size(2), x.size(1), Eigen::OuterStride<>(x.strides()[2])).transpose());
  }
}

template <class T>
Tensor multiply_as(const Tensor& left, const Tensor& right, const Epilogue& epilogue) {
  constexpr int64_t kNarrowestBand = 48;  // below this, packing the other operand dominates
  const Tensor a = readable<T>(left);
  const Tensor b = readable<T>(right);
  const int64_t batch = a.size(0);
  const int64_t rows = a.size(1);
  const int64_t cols = b.size(2);
  const int64_t longer = std::max(rows, cols);
  const int64_t band =
      std::max(ceil_div(longer, ceil_div(available_threads(), batch)), kNarrowestBand);
  const int64_t bands = ceil_div(longer, band);
  const Tensor c = allocate(product_shape(left, right), kTypeOf<T>, Device::cpu());

  const auto compute_band = [&](int64_t task) {
    const int64_t index = task / bands;
    const int64_t first = task % bands * band;
    const int64_t count = std::min(band, longer - first);
    const Tensor a_part = rows == longer ? slice_view(a, 1, first, count) : a;
    const Tensor b_part = rows == longer ? b : slice_view(b, 2, first, count);
    MatrixMap<T> c_part(c.data<T>() + index * rows * cols + first * (rows == longer ? cols : 1),
                        a_part.size(1), b_part.size(2), Eigen::OuterStride<>(cols));
    with_matrix<T>(a_part, index, [&](const auto& x) {
      with_matrix<T>(b_part, index, [&](const auto& y) { c_part.noalias() = x * y; });
    });
  };
  const int64_t cost = std::min(band, longer) * std::min(rows, cols) * a.size(2) / 16;
  parallel_for(batch * bands, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) compute_band(task);
  });
  for (const Tensor& term : {epilogue.bias, epilogue.addend}) {
    if (term.defined()) apply(ElementOp::add, c.dtype(), c, {c, term});
  }
  return contiguous_as(c, epilogue.result_type.value_or(left.dtype()));
}

class Matmul : public MatmulKernels {
  Tensor multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue) const override {
    return with_float_type(a.dtype(), [&]<class T>(T) { return multiply_as<T>(a, b, epilogue); });
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const Matmul kernels;
  return kernels;
}

}  // namespace blksprs::cpu

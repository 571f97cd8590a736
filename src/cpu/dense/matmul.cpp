// c[n] = a[n] b[n] + bias + addend, by Eigen's matrix product, which reads transposed operands in
// place.
//
// Tiling: one task for each batch entry and band of c along its longer side. One row times
// weights in bf16, as in decoding, has a loop of its own, which widens them in registers.
#include "core/kernels/dense/matmul.hpp"

#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

Tensor as_stack(const Tensor& x) {
  return x.dim() == 3 ? x : strided_view(x, with_rank(x.shape(), 3), with_rank(x.strides(), 3));
}

/// The stack x in type T, with adjacent columns or adjacent rows. A copy keeps their order.
template <class T>
Tensor readable(const Tensor& x) {
  const int64_t row_stride = x.strides()[1];
  const int64_t col_stride = x.strides()[2];
  if (x.dtype() == kTypeOf<T> && std::min(row_stride, col_stride) == 1) return x;
  if (row_stride != 1 || col_stride <= 1) return copy_of(x, kTypeOf<T>);
  return transposed_view(copy_of(transposed_view(x, 1, 2), kTypeOf<T>), 1, 2);
}

/// Calls `f` with a readable stack of one matrix.
template <class T, class F>
void with_matrix(const Tensor& x, F f) {
  T* data = x.data<T>();
  if (x.strides()[2] == 1) {
    f(MatrixMap<T>(data, x.size(1), x.size(2), Eigen::OuterStride<>(x.strides()[1])));
  } else {
    f(MatrixMap<T>(data, x.size(2), x.size(1), Eigen::OuterStride<>(x.strides()[2])).transpose());
  }
}

bool is_row_times_bf16_weights(const Tensor& a, const Tensor& b) {
  return b.dtype() == DType::bf16 && b.dim() == 2 && a.size(0) == 1 && b.strides()[0] == 1;
}

/// In f32.
Tensor row_times_bf16_weights(const Tensor& a, const Tensor& b) {
  const Tensor row = copy_of(a, DType::f32);
  Tensor c = allocate({1, b.size(1)}, DType::f32, Device::cpu());
  const float* x = row.data<float>();
  const auto* weights = static_cast<const uint16_t*>(b.data<void>());
  auto* sums = c.data<float>();
  const int64_t depth = b.size(0);
  const int64_t pitch = b.strides()[1];
  parallel_for(c.numel(), depth / 4, [=](int64_t begin, int64_t end) {
    for (int64_t col = begin; col < end; ++col) {
      constexpr int kLanes = 32;  // so many sums side by side hide the latency of adding
      const uint16_t* line = weights + col * pitch;
      const auto term = [&](int64_t k) { return x[k] * widened(line[k]); };
      Eigen::Array<float, kLanes, 1> lanes = Eigen::Array<float, kLanes, 1>::Zero();
      int64_t k = 0;
      for (; k + kLanes <= depth; k += kLanes) {
        for (int n = 0; n < kLanes; ++n) lanes[n] += term(k + n);
      }
      for (; k < depth; ++k) lanes[k % kLanes] += term(k);
      sums[col] = lanes.sum();
    }
  });
  return c;
}

template <class T>
Tensor product_in(const Tensor& left, const Tensor& right) {
  constexpr int64_t kNarrowestBand = 48;  // below this, packing the other operand dominates
  const int64_t rows = left.size(-2);
  const int64_t cols = right.size(-1);
  const int64_t longer = std::max(rows, cols);
  // Beside a thin operand, widening the other is most of the work, so each task widens a band that
  // stays in its cache.
  const bool widens_bands = left.dtype() != kTypeOf<T> && std::min(rows, cols) <= kNarrowestBand;
  const Tensor a = widens_bands && rows == longer ? as_stack(left) : readable<T>(as_stack(left));
  const Tensor b = widens_bands && rows != longer ? as_stack(right) : readable<T>(as_stack(right));
  const int64_t batch = a.size(0);
  const int64_t band =
      std::max(widens_bands ? round_up(32768 / a.size(2), 16)
                            : ceil_div(longer, ceil_div(available_threads(), batch)),
               kNarrowestBand);
  const int64_t bands = ceil_div(longer, band);
  Tensor c = allocate(product_shape(left, right), kTypeOf<T>, Device::cpu());

  const auto compute_band = [&](int64_t task) {
    const int64_t index = task / bands;
    const int64_t first = task % bands * band;
    const int64_t count = std::min(band, longer - first);
    const auto part = [&](const Tensor& x, int axis, bool is_cut) {
      const Tensor matrix = batch == 1 ? x : slice_view(x, 0, index, 1);
      return is_cut ? readable<T>(slice_view(matrix, axis, first, count)) : matrix;
    };
    const Tensor a_part = part(a, 1, rows == longer);
    const Tensor b_part = part(b, 2, rows != longer);
    MatrixMap<T> c_part(c.data<T>() + index * rows * cols + first * (rows == longer ? cols : 1),
                        a_part.size(1), b_part.size(2), Eigen::OuterStride<>(cols));
    with_matrix<T>(a_part, [&](const auto& x) {
      with_matrix<T>(b_part, [&](const auto& y) { c_part.noalias() = x * y; });
    });
  };
  const int64_t cost = std::min(band, longer) * std::min(rows, cols) * a.size(2) / 16;
  parallel_for(batch * bands, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) compute_band(task);
  });
  return c;
}

class Matmul : public MatmulKernels {
  Tensor multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue) const override {
    const Tensor c =
        is_row_times_bf16_weights(a, b)
            ? row_times_bf16_weights(a, b)
            : with_float_type(a.dtype(), [&]<class T>(T) { return product_in<T>(a, b); });
    for (const Tensor& term : {epilogue.bias, epilogue.addend}) {
      if (term.defined()) apply(ElementOp::add, c.dtype(), c, {c, term});
    }
    return contiguous_as(c, epilogue.result_type.value_or(a.dtype()));
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const Matmul kernels;
  return kernels;
}

}  // namespace blksprs::cpu

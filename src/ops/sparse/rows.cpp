#include "blksprs/sparse/rows.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/sparse/conversion.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "core/kernels/sparse/rows.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

Shape column_shape(const BlksprsTensor& x) { return concatenated(leading(x.shape(), 1), {1}); }

Tensor reduce_rows(ReduceOp op, const BlksprsTensor& x) {
  return reshaped(backend(x.device()).sparse_rows.reduce(op, x.values(), x.layout()),
                  column_shape(x));
}

const Tensor& checked_column(std::string_view op, const BlksprsTensor& x, const Tensor& column) {
  check_defined(op, "x", x);
  check_min_rank(op, "column", column, 2);
  if (column.size(-2) != x.size(-2) || !broadcasts_to(column.shape(), column_shape(x))) {
    check_shape(op, "column", column, column_shape(x));
  }
  return column;
}

BlksprsTensor softmax_under(const BlksprsTensor& x, const Pattern& pattern) {
  const OpScope scope("softmax", x);
  const std::vector<Tensor>* const known = Retracing::known_results();
  const Tensor y = known != nullptr
                       ? known->at(0)
                       : backend(x.device()).sparse_rows.softmax(x.values(), x.layout(), pattern);
  return attach_gradient(sparse_over(x.layout(), y), {x}, [y = Saved(y)](const BlksprsTensor& dy) {
    const Tensor dx =
        backend(dy.device()).sparse_rows.softmax_backward(y.get(), dy.values(), dy.layout());
    return SparseGradients{sparse_over(dy.layout(), dx)};
  });
}

BlksprsTensor normalize(std::string_view op, const BlksprsTensor& input, const Tensor& weight,
                        const Tensor& bias, double eps, bool centred) {
  const OpScope scope(op, input, weight, bias);
  const DType dtype = norm_result_type(op, input, weight, bias, eps);
  BlksprsTensor x = input.to(compute_type(dtype));
  const int64_t width = x.size(-1);
  Tensor squares;
  if (centred) {
    const Tensor absent = width - row_sums(BlksprsTensor::ones(x.layout(), x.options()));
    Tensor mean = row_wise_sum(x) / width;
    // Far from 0, the mean's rounding error would pass for the row's spread.
    mean = mean + (row_sums(x.detach() - mean.detach()) - absent * mean.detach()) / width;
    x = x - mean;
    squares = row_wise_sum(x * x) + absent * mean * mean;
  } else {
    squares = row_wise_sum(x * x);
  }
  x = x * rsqrt(squares / width + eps);
  if (weight.defined()) x = x * weight;
  return (bias.defined() ? x + bias : x).to(dtype);
}

}  // namespace

Tensor row_sums(const BlksprsTensor& x) { return reduce_rows(ReduceOp::sum, x); }

Tensor row_wise_sum(const BlksprsTensor& x) {
  const OpScope scope("row_wise_sum", x);
  check_floating("row_wise_sum", "x", x);
  const Tensor y =
      unless_spared(column_shape(x), x.options(), [&] { return row_sums(x).to(x.dtype()); });
  return attach_gradient(y, {x}, [layout = x.layout()](const Tensor& dy) {
    return SparseGradients{spread("backward", dy, layout)};
  });
}

Tensor row_wise_max(const BlksprsTensor& x) {
  const OpScope scope("row_wise_max", x);
  check_floating("row_wise_max", "x", x);
  const Tensor y = reduce_rows(ReduceOp::max, x).to(x.dtype());
  return attach_gradient(y, {x}, [x = Saved(x), y = Saved(y)](const Tensor& dy) {
    const Layout layout = x.get().layout();
    const Tensor values = x.get().values();
    const BlksprsTensor winners(
        layout, (values == spread("backward", y.get(), layout).values()) | isnan(values));
    const BlksprsTensor shares = spread("backward", dy / row_sums(winners.to(DType::f32)), layout);
    return SparseGradients{sparse_over(layout, where(winners.values(), shares.values(), 0))};
  });
}

BlksprsTensor row_wise_add(const BlksprsTensor& x, const Tensor& column) {
  return x + checked_column("row_wise_add", x, column);
}

BlksprsTensor row_wise_sub(const BlksprsTensor& x, const Tensor& column) {
  return x - checked_column("row_wise_sub", x, column);
}

BlksprsTensor softmax(const BlksprsTensor& x) {
  check_floating("softmax", "x", x);
  return softmax_under(x, {});
}

BlksprsTensor softmax(const BlksprsTensor& x, const Pattern& pattern) {
  check_floating("softmax", "x", x);
  check_pattern_fits("softmax", pattern, x.shape());
  return softmax_under(x, pattern);
}

BlksprsTensor layer_norm(const BlksprsTensor& x, const Tensor& weight, const Tensor& bias,
                         double eps) {
  return normalize("layer_norm", x, weight, bias, eps, true);
}

BlksprsTensor rms_norm(const BlksprsTensor& x, const Tensor& weight, double eps) {
  return normalize("rms_norm", x, weight, {}, eps, false);
}

BlksprsTensor apply_row_wise(const BlksprsTensor& x,
                             const std::function<Tensor(const Tensor&)>& f) {
  constexpr auto kOp = "apply_row_wise";
  check_defined(kOp, "x", x);
  if (!f) fail_undefined(kOp, "f");
  // Dropping the empty block rows keeps the blocks in order, so the values serve as they are.
  const Layout stacked = stacked_rows(x.layout());
  const Tensor padded = to_dense(BlksprsTensor(stacked, x.values()));
  const auto checked = [&](const Tensor& rows) {
    Tensor result = f(rows);
    check_shape(kOp, "f's result", result, rows.shape());
    check_device(kOp, "f's result", result, rows.device());
    return result;
  };
  const int64_t size = stacked.block_size();
  if (x.size(-2) % size == 0) return {x.layout(), to_sparse(checked(padded), stacked).values()};

  // f must not see the rows of padding. They come back as copies of a real row, and are zeroed.
  std::vector<int64_t> real_rows;
  std::vector<int64_t> origins;
  impl_of(x.layout()).for_each_row([&](int64_t, int64_t block_row, auto...) {
    for (int64_t row = block_row * size; row < (block_row + 1) * size; ++row) {
      if (row < x.size(-2)) real_rows.push_back(std::ssize(origins));
      origins.push_back(std::ssize(real_rows) - 1);
    }
  });
  const auto pick = [&](const Tensor& rows, const std::vector<int64_t>& chosen) {
    return index_select(rows, 1,
                        Tensor::from_vector(chosen, {chosen.size()}, {DType::i64, x.device()}));
  };
  return {x.layout(), to_sparse(pick(checked(pick(padded, real_rows)), origins), stacked).values()};
}

}  // namespace blksprs

// y[o, i] = reduce over n of x[o, n, i]. Floats accumulate in double.
//
// Tiling: one task for each o and stretch of n, which folds its rows into a running row. The
// stretches' rows are then folded in order. With i of 1, neighbouring n stand in for a row.
#include "core/kernels/dense/reduction.hpp"

#include <numeric>

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// Joins each value onto `start`, in any order.
template <class Total, class Join>
struct Fold {
  Fold(Total start, Join join) : start(start), join(join) {}

  /// totals[i] is the fold of column i of a row-major matrix.
  template <class T>
  void of_columns(const T* values, int64_t rows, int64_t width, Total* totals) const {
    std::fill_n(totals, width, start);
    for (int64_t row = 0; row < rows; ++row, values += width) {
      for (int64_t i = 0; i < width; ++i) totals[i] = add(totals[i], values[i]);
    }
  }

  template <class T>
  Total of_run(const T* values, int64_t count) const {
    std::array<Total, 32> lanes;
    const int64_t rows = count / std::ssize(lanes);
    of_columns(values, rows, lanes.size(), lanes.data());
    Total total = rows > 0 ? std::accumulate(lanes.begin(), lanes.end(), start, join) : start;
    for (int64_t n = rows * std::ssize(lanes); n < count; ++n) total = add(total, values[n]);
    return total;
  }

  Total add(Total total, Total value) const { return join(total, value); }

  Total start;
  Join join;
};

template <class T, class Total, class Join>
Tensor fold_rows(const Tensor& input, const Fold<Total, Join>& fold) {
  const int64_t extent = input.size(1);
  const int64_t inner = input.size(2);
  const int64_t stretch = std::max<int64_t>(32768 / std::max<int64_t>(inner, 1), 256);
  const int64_t stretches = std::max<int64_t>(ceil_div(extent, stretch), 1);
  const Rows<T> x(input);
  Matrix<Total> totals = scratch_matrix<Total>(input.size(0) * stretches, inner);
  parallel_for(totals.rows(), std::min(stretch, extent) * inner, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % stretches * stretch;
      const int64_t rows = std::min(stretch, extent - first);
      const T* values = x[task / stretches * extent + first].data();
      if (inner == 1) {
        totals(task, 0) = fold.of_run(values, rows);
      } else {
        fold.of_columns(values, rows, inner, totals.row(task).data());
      }
    }
  });

  const Rows<T> y(Shape{input.size(0), inner});
  for (int64_t outer = 0; outer < input.size(0); ++outer) {
    auto total = totals.row(outer * stretches);
    for (int64_t n = 1; n < stretches; ++n)
      total = total.binaryExpr(totals.row(outer * stretches + n), fold.join);
    y[outer] = total.template cast<T>();
  }
  return y.as(kTypeOf<T>);
}

template <class T>
Tensor reduce_as(ReduceOp op, const Tensor& x) {
  using Total = Sum<T>;
  using Limits = std::numeric_limits<T>;
  const auto plus = [](Total a, Total b) { return a + b; };
  const auto larger = [](T a, T b) { return a >= b || std::isnan(a) ? a : b; };
  const auto smaller = [](T a, T b) { return a <= b || std::isnan(a) ? a : b; };
  constexpr T kLowest = Limits::has_infinity ? -kInfinity<T> : Limits::min();
  constexpr T kHighest = Limits::has_infinity ? kInfinity<T> : Limits::max();
  switch (op) {
    case ReduceOp::sum: return fold_rows<T>(x, Fold(Total{0}, plus));
    case ReduceOp::max: return fold_rows<T>(x, Fold(kLowest, larger));
    default: return fold_rows<T>(x, Fold(kHighest, smaller));
  }
}

class Reductions : public ReductionKernels {
  Tensor reduce(ReduceOp op, const Tensor& x, std::optional<DType> result) const override {
    const Tensor y = with_compute_type(x.dtype(), [&]<class T>(T) { return reduce_as<T>(op, x); });
    return contiguous_as(y, result.value_or(y.dtype()));
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const Reductions kernels;
  return kernels;
}

}  // namespace blksprs::cpu

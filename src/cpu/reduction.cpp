// y[o, i] = reduce over n of x[o, n, i]. Floats accumulate in double.
//
// Tiling: one task for each o, which folds the rows n into a running row.
#include "core/kernels/reduction.hpp"

#include <numeric>

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// `fold(total, value)` works on scalars; the first value starts as `fold(start, value)`.
template <class T, class Total, class Fold>
Tensor fold_rows(const Tensor& input, Total start, Fold fold) {
  const int64_t extent = input.size(1);
  const int64_t inner = input.size(2);
  const Rows<T> x(input);
  const Rows<T> y(Shape{input.size(0), inner});
  parallel_for(input.size(0), extent * inner, [&](int64_t begin, int64_t end) {
    Row<Total> totals(inner);
    for (int64_t outer = begin; outer < end; ++outer) {
      const T* values = x[outer * extent].data();
      if (inner == 1) {
        totals[0] = std::accumulate(values, values + extent, start, fold);
      } else {
        totals.setConstant(start);
        for (int64_t n = 0; n < extent; ++n, values += inner) {
          for (int64_t i = 0; i < inner; ++i) totals[i] = fold(totals[i], values[i]);
        }
      }
      y[outer] = totals.template cast<T>();
    }
  });
  return y.as(kTypeOf<T>);
}

template <class T>
Tensor reduce_as(ReduceOp op, const Tensor& x) {
  using Total = Sum<T>;
  using Limits = std::numeric_limits<T>;
  switch (op) {
    case ReduceOp::sum:
      return fold_rows<T>(x, Total{0}, [](Total total, Total value) { return total + value; });
    case ReduceOp::sum_of_squares:
      return fold_rows<T>(x, Total{0},
                          [](Total total, Total value) { return total + value * value; });
    case ReduceOp::max:
      return fold_rows<T>(
          x, Limits::has_infinity ? -kInfinity<T> : Limits::min(),
          [](T best, T value) { return best >= value || std::isnan(best) ? best : value; });
    default:
      return fold_rows<T>(
          x, Limits::has_infinity ? kInfinity<T> : Limits::max(),
          [](T best, T value) { return best <= value || std::isnan(best) ? best : value; });
  }
}

class Reductions : public ReductionKernels {
  Tensor reduce(ReduceOp op, const Tensor& x) const override {
    return with_compute_type(x.dtype(), [&]<class T>(T) { return reduce_as<T>(op, x); });
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const Reductions kernels;
  return kernels;
}

}  // namespace blksprs::cpu

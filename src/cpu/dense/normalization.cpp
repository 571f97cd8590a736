// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
//
// Tiling: one row at a time. Each group of 64 rows has its own part of dw.
#include "core/kernels/dense/normalization.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

template <class T>
Row<T> vector_or(const Tensor& vector, int64_t width, T absent) {
  return vector.defined() ? Row<T>(Rows<T>(vector)[0]) : Row<T>::Constant(width, absent);
}

auto mean_of(const auto& row) { return sum_of(row) / row.size(); }

template <class T>
NormResult forward_as(const NormProblem& problem, const Tensor& sum) {
  const Rows<T> x(sum);
  const Row<T> weight = vector_or<T>(problem.weight, problem.x.size(1), 1);
  const Row<T> bias = vector_or<T>(problem.bias, problem.x.size(1), 0);
  const Rows<T> y(problem.x.shape());
  const Rows<T> statistics(Shape{problem.x.size(0), 2});
  for_each_row(problem.x, [&](int64_t row) {
    T mean = problem.centred ? mean_of(x[row]) : 0;
    T variance = mean_of((x[row] - mean).square());
    // Far from 0, the mean's rounding error would pass for the row's spread.
    if (256 * variance < mean * mean) {
      mean += mean_of(x[row] - mean);
      variance = mean_of((x[row] - mean).square());
    }
    const T scale = 1 / std::sqrt(variance + static_cast<T>(problem.eps));
    y[row] = (x[row] - mean) * scale * weight + bias;
    statistics[row] << mean, scale;
  });
  return {sum, y.as(problem.result_type), sum, statistics.as(kTypeOf<T>)};
}

template <class T>
NormGradients backward_as(const NormGradientProblem& problem) {
  constexpr int64_t kGroup = 64;
  const Tensor& input = problem.kept;
  const Rows<T> x(input);
  const Rows<T> dy(problem.dy);
  const Rows<T> statistics(problem.statistics);
  const Row<T> weight = vector_or<T>(problem.weight, input.size(1), 1);
  const auto normalized = [&](int64_t row) {
    return (x[row] - statistics[row][0]) * statistics[row][1];
  };

  const Rows<T> dx(input.shape());
  const int64_t rows = input.size(0);
  Matrix<T> dweight_parts = scratch_matrix<T>(ceil_div(rows, kGroup), input.size(1));
  dweight_parts.setZero();
  parallel_for(dweight_parts.rows(), kGroup * input.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kGroup; row < std::min(end * kGroup, rows); ++row) {
      RowMap<T> g = dx[row];
      g = dy[row] * weight;
      const T shift = problem.centred ? mean_of(g) : 0;
      const T slope = mean_of(g * normalized(row));
      g = statistics[row][1] * (g - shift - normalized(row) * slope);
      dweight_parts.row(row / kGroup).array() += dy[row] * normalized(row);
    }
  });
  if (!problem.weight.defined()) return {dx.as(input.dtype())};

  const Rows<T> dweight(problem.weight.shape());
  dweight[0] = dweight_parts.colwise().sum();
  return {.dx = dx.as(input.dtype()), .dweight = dweight.as(kTypeOf<T>)};
}

Tensor sum_of_terms(const NormProblem& problem) {
  const Tensor& x = problem.x;
  if (!problem.addend.defined()) return x;
  Tensor sum = allocate(x.shape(), promote(x.dtype(), problem.addend.dtype()), x.device());
  apply(ElementOp::add, sum.dtype(), sum, {x, problem.addend});
  return sum;
}

void add_dsum_and_dbias(const NormGradientProblem& problem, NormGradients& gradients) {
  if (problem.dsum.defined())
    apply(ElementOp::add, problem.sum_type, gradients.dx, {gradients.dx, problem.dsum});
  if (problem.wants_dbias) gradients.dbias = column_sums(problem.dy);
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& problem) const override {
    return with_float_type(problem.result_type, [&]<class T>(T) {
      return forward_as<T>(problem, sum_of_terms(problem));
    });
  }

  NormGradients backward(const NormGradientProblem& problem) const override {
    NormGradients gradients = with_float_type(problem.statistics.dtype(),
                                              [&]<class T>(T) { return backward_as<T>(problem); });
    add_dsum_and_dbias(problem, gradients);
    return gradients;
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cpu

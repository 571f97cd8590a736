// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
//
// Tiling: one row at a time.
#include "core/kernels/norm.hpp"

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

template <class T>
Row<T> vector_or(const Tensor& vector, int64_t width, T absent) {
  return vector.defined() ? Row<T>(Rows<T>(vector)[0]) : Row<T>::Constant(width, absent);
}

template <class T>
NormResult forward_as(const NormProblem& problem) {
  const Rows<T> x(problem.x);
  const Row<T> weight = vector_or<T>(problem.weight, problem.x.size(1), 1);
  const Row<T> bias = vector_or<T>(problem.bias, problem.x.size(1), 0);
  const Rows<T> y(problem.x.shape());
  const Rows<T> statistics(Shape{problem.x.size(0), 2});
  for_each_row(problem.x, [&](int64_t row) {
    const T mean = problem.centred ? x[row].mean() : 0;
    const T scale = 1 / std::sqrt((x[row] - mean).square().mean() + static_cast<T>(problem.eps));
    y[row] = (x[row] - mean) * scale * weight + bias;
    statistics[row] << mean, scale;
  });
  return {y.as(problem.result_type), statistics.as(kTypeOf<T>)};
}

template <class T>
NormGradients backward_as(const Tensor& input, const Tensor& weights, bool centred,
                          const Tensor& saved, const Tensor& gradient) {
  const Rows<T> x(input);
  const Rows<T> dy(gradient);
  const Rows<T> statistics(saved);
  const Row<T> weight = vector_or<T>(weights, input.size(1), 1);
  const auto normalized = [&](int64_t row) {
    return (x[row] - statistics[row][0]) * statistics[row][1];
  };

  const Rows<T> dx(input.shape());
  for_each_row(input, [&](int64_t row) {
    RowMap<T> g = dx[row];
    g = dy[row] * weight;
    const T shift = centred ? g.mean() : 0;
    const T slope = (g * normalized(row)).mean();
    g = statistics[row][1] * (g - shift - normalized(row) * slope);
  });
  if (!weights.defined()) return {dx.as(input.dtype()), {}};

  const Rows<T> dweight(weights.shape());
  dweight[0].setZero();
  for (int64_t row = 0; row < input.size(0); ++row) dweight[0] += dy[row] * normalized(row);
  return {dx.as(input.dtype()), dweight.as(kTypeOf<T>)};
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& problem) const override {
    return with_float_type(problem.result_type, [&]<class T>(T) { return forward_as<T>(problem); });
  }

  NormGradients backward(const Tensor& x, const Tensor& weight, bool centred,
                         const Tensor& statistics, const Tensor& dy) const override {
    return with_float_type(statistics.dtype(), [&]<class T>(T) {
      return backward_as<T>(x, weight, centred, statistics, dy);
    });
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
//
// Tiling: by rows (rows.cuh), in several passes, for whatever norm_in_registers.cu cannot take. A
// thread sums in f64, since f32 drifts over a long row. For dw it sums one pack of columns over 16
// rows, and a reduction adds those sums, so no atomics are needed.
#include "core/kernels/dense/normalization.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/normalization/statistics.cuh"
#include "cuda/dense/rows.cuh"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

constexpr int kRowsPerSum = 16;

template <class T, int kWidth>
__global__ void normalize_rows(RowShape shape, Floats x, Floats weight, Floats bias, T eps,
                               bool centred, Floats y, NormStatistics<T>* statistics) {
  if (shape.row() >= shape.rows) return;
  const auto row_mean = [&](auto term) {
    double total = 0;
    shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
      for (const T value : x.load<T, kWidth>(at).values) total += term(value);
    });
    return reduce_row(static_cast<T>(total), Plus()) / shape.width;
  };
  T mean = centred ? row_mean([](T value) { return value; }) : 0;
  const auto squared_deviation = [&](T value) { return (value - mean) * (value - mean); };
  T variance = row_mean(squared_deviation);
  if (is_far_from_zero(mean, variance)) {
    mean += row_mean([&](T value) { return value - mean; });
    variance = row_mean(squared_deviation);
  }
  const T r = ::rsqrt(variance + eps);
  const NormStatistics<T> row{mean, r, r};
  if (threadIdx.x == 0) statistics[shape.row()] = row;

  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    auto values = x.load<T, kWidth>(at);
    const auto w = load_or<T, kWidth>(weight, col, 1);
    const auto b = load_or<T, kWidth>(bias, col, 0);
    for (int n = 0; n < kWidth; ++n) values[n] = row.normalize(values[n]) * w[n] + b[n];
    y.store(at, values);
  });
}

template <class T, int kWidth>
__global__ void input_gradient(RowShape shape, Floats x, Floats weight, bool centred,
                               const NormStatistics<T>* statistics, Floats dy, Floats dx) {
  if (shape.row() >= shape.rows) return;
  const NormStatistics<T> row = statistics[shape.row()];
  // Maps each (g, n) of a pack.
  const auto map_pack = [&](int64_t at, int64_t col, auto f) {
    auto values = x.load<T, kWidth>(at);
    const auto incoming = dy.load<T, kWidth>(at);
    const auto w = load_or<T, kWidth>(weight, col, 1);
    for (int n = 0; n < kWidth; ++n) values[n] = f(incoming[n] * w[n], row.normalize(values[n]));
    return values;
  };
  double sum_of_g = 0;
  double sum_of_gn = 0;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    map_pack(at, col, [&](T g, T n) {
      sum_of_g += g;
      return sum_of_gn += g * n;
    });
  });
  const T shift = centred ? reduce_row(static_cast<T>(sum_of_g), Plus()) / shape.width : 0;
  const T slope = reduce_row(static_cast<T>(sum_of_gn), Plus()) / shape.width;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    dx.store(at, map_pack(at, col, [&](T g, T n) {
               return row.inverse_deviation * (g - shift - n * slope);
             }));
  });
}

template <class T, int kWidth>
__global__ void weight_gradient_sums(RowShape shape, Floats x, const NormStatistics<T>* statistics,
                                     Floats dy, Floats sums) {
  const int64_t position = item_index() * kWidth;
  const int64_t first = position / shape.width * kRowsPerSum;
  if (first >= shape.rows) return;
  auto total = Pack<T, kWidth>::of(0);
  int64_t at = first * shape.width + position % shape.width;
  for (int64_t row = first; row < min(first + kRowsPerSum, shape.rows); ++row, at += shape.width) {
    const auto values = x.load<T, kWidth>(at);
    const auto incoming = dy.load<T, kWidth>(at);
    const NormStatistics<T> of_row = statistics[row];
    for (int n = 0; n < kWidth; ++n) total[n] += incoming[n] * of_row.normalize(values[n]);
  }
  sums.store(position, total);
}

void make_contiguous(std::initializer_list<Tensor*> tensors) {
  for (Tensor* x : tensors) {
    if (x->defined()) *x = contiguous_of(*x);
  }
}

NormResult forward_in_passes(const Context& context, const NormProblem& problem,
                             const Tensor& sum) {
  const RowShape shape(sum);
  const Floats x(context, sum), weight(context, problem.weight), bias(context, problem.bias);
  const NormResult result{sum, context.allocate(sum.shape(), problem.result_type), sum,
                          context.allocate({shape.rows, NormStatistics<float>::kCount},
                                           compute_type(problem.result_type))};
  with_packs(problem.result_type, shape.width, {x, weight, bias}, [&]<class T, int kWidth>() {
    launch(context, normalize_rows<T, kWidth>, shape.grid(), shape, x, weight, bias,
           static_cast<T>(problem.eps), problem.centred, {context, result.y},
           context.use<NormStatistics<T>>(result.statistics));
  });
  return result;
}

NormGradients backward_in_passes(const Context& context, const NormGradientProblem& problem) {
  const RowShape shape(problem.dy);
  const DType compute = problem.statistics.dtype();
  const Floats x(context, problem.kept), weight(context, problem.weight), dy(context, problem.dy);
  NormGradients result{context.allocate(problem.dy.shape(), problem.sum_type)};
  with_packs(compute, shape.width, {x, weight, dy}, [&]<class T, int kWidth>() {
    const auto* saved = context.use<const NormStatistics<T>>(problem.statistics);
    launch(context, input_gradient<T, kWidth>, shape.grid(), shape, x, weight, problem.centred,
           saved, dy, {context, result.dx});
    if (!problem.weight.defined()) return;
    const Tensor sums = context.allocate({ceil_div(shape.rows, kRowsPerSum), shape.width}, compute);
    launch(context, weight_gradient_sums<T, kWidth>, thread_per_item(sums.numel() / kWidth), shape,
           x, saved, dy, {context, sums});
    result.dweight = column_sums(sums);
  });
  return result;
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& given) const override {
    const Context context(given.x.device());
    NormProblem problem = given;
    make_contiguous({&problem.x, &problem.addend, &problem.weight, &problem.bias});
    if (const auto result = norm_in_registers(context, problem)) return *result;
    return forward_in_passes(context, problem, sum_of_terms(problem));
  }

  NormGradients backward(const NormGradientProblem& given) const override {
    const Context context(given.dy.device());
    NormGradientProblem problem = given;
    make_contiguous({&problem.kept, &problem.weight, &problem.dy, &problem.dsum});
    if (const auto gradients = norm_in_registers(context, problem)) return *gradients;
    NormGradients gradients = backward_in_passes(context, problem);
    add_dsum_and_dbias(problem, gradients);
    return gradients;
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cuda

// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
//
// Tiling: by rows (rows.cuh). For dw a thread sums one pack of columns over 16 rows, and a
// reduction adds those sums, so no atomics are needed.
#include "core/copy.hpp"
#include "core/kernels/norm.hpp"
#include "core/kernels/reduction.hpp"
#include "cuda/kernels.hpp"
#include "cuda/rows.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kRowsPerSum = 16;

template <class T>
struct alignas(2 * sizeof(T)) Statistics {
  T mean;
  T scale;
  __device__ T normalize(T x) const { return (x - mean) * scale; }
};

template <class T, int kWidth>
__device__ Pack<T, kWidth> load_or(const Floats& vector, int64_t col, T absent) {
  return vector ? vector.load<T, kWidth>(col) : Pack<T, kWidth>::of(absent);
}

template <class T, int kWidth>
__global__ void normalize_rows(RowShape shape, Floats x, Floats weight, Floats bias, T eps,
                               bool centred, Floats y, Statistics<T>* statistics) {
  if (shape.row() >= shape.rows) return;
  const auto row_mean = [&](auto term) {
    T total = 0;
    shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
      for (const T value : x.load<T, kWidth>(at).values) total += term(value);
    });
    return reduce_row(total, Plus()) / shape.width;
  };
  const T mean = centred ? row_mean([](T value) { return value; }) : 0;
  const T variance = row_mean([&](T value) { return (value - mean) * (value - mean); });
  const Statistics<T> row{mean, ::rsqrt(variance + eps)};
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
                               const Statistics<T>* statistics, Floats dy, Floats dx) {
  if (shape.row() >= shape.rows) return;
  const Statistics<T> row = statistics[shape.row()];
  // Maps each (g, n) of a pack.
  const auto map_pack = [&](int64_t at, int64_t col, auto f) {
    auto values = x.load<T, kWidth>(at);
    const auto incoming = dy.load<T, kWidth>(at);
    const auto w = load_or<T, kWidth>(weight, col, 1);
    for (int n = 0; n < kWidth; ++n) values[n] = f(incoming[n] * w[n], row.normalize(values[n]));
    return values;
  };
  T shift = 0;
  T slope = 0;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    map_pack(at, col, [&](T g, T n) {
      shift += g;
      return slope += g * n;
    });
  });
  shift = centred ? reduce_row(shift, Plus()) / shape.width : 0;
  slope = reduce_row(slope, Plus()) / shape.width;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    dx.store(at, map_pack(at, col, [&](T g, T n) { return row.scale * (g - shift - n * slope); }));
  });
}

template <class T, int kWidth>
__global__ void weight_gradient_sums(RowShape shape, Floats x, const Statistics<T>* statistics,
                                     Floats dy, Floats sums) {
  const int64_t position = item_index() * kWidth;
  const int64_t first = position / shape.width * kRowsPerSum;
  if (first >= shape.rows) return;
  auto total = Pack<T, kWidth>::of(0);
  int64_t at = first * shape.width + position % shape.width;
  for (int64_t row = first; row < min(first + kRowsPerSum, shape.rows); ++row, at += shape.width) {
    const auto values = x.load<T, kWidth>(at);
    const auto incoming = dy.load<T, kWidth>(at);
    const Statistics<T> of_row = statistics[row];
    for (int n = 0; n < kWidth; ++n) total[n] += incoming[n] * of_row.normalize(values[n]);
  }
  sums.store(position, total);
}

Tensor contiguous_if_defined(const Tensor& x) { return x.defined() ? contiguous_of(x) : x; }

class Norms : public NormKernels {
  NormResult forward(const NormProblem& problem) const override {
    const Context context(problem.x.device());
    const RowShape shape(problem.x);
    const Tensor held[] = {contiguous_of(problem.x), contiguous_if_defined(problem.weight),
                           contiguous_if_defined(problem.bias)};
    const Floats x(context, held[0]), weight(context, held[1]), bias(context, held[2]);
    const NormResult result{context.allocate(problem.x.shape(), problem.result_type),
                            context.allocate({shape.rows, 2}, compute_type(problem.result_type))};
    with_packs(problem.result_type, shape.width, {x, weight, bias}, [&]<class T, int kWidth>() {
      launch(context, normalize_rows<T, kWidth>, shape.grid(), shape, x, weight, bias,
             static_cast<T>(problem.eps), problem.centred, {context, result.y},
             context.use<Statistics<T>>(result.statistics));
    });
    return result;
  }

  NormGradients backward(const Tensor& input, const Tensor& weights, bool centred,
                         const Tensor& statistics, const Tensor& gradient) const override {
    const Context context(input.device());
    const RowShape shape(input);
    const Tensor held[] = {contiguous_of(input), contiguous_if_defined(weights),
                           contiguous_of(gradient)};
    const Floats x(context, held[0]), weight(context, held[1]), dy(context, held[2]);
    NormGradients result{context.allocate(input.shape(), input.dtype()), {}};
    with_packs(statistics.dtype(), shape.width, {x, weight, dy}, [&]<class T, int kWidth>() {
      const auto* saved = context.use<const Statistics<T>>(statistics);
      launch(context, input_gradient<T, kWidth>, shape.grid(), shape, x, weight, centred, saved, dy,
             {context, result.dx});
      if (!weights.defined()) return;
      const Tensor sums =
          context.allocate({1, ceil_div(shape.rows, kRowsPerSum), shape.width}, statistics.dtype());
      launch(context, weight_gradient_sums<T, kWidth>, thread_per_item(sums.numel() / kWidth),
             shape, x, saved, dy, {context, sums});
      result.dweight = reshaped(reduction_kernels().reduce(ReduceOp::sum, sums), weights.shape());
    });
    return result;
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cuda

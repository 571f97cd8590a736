// With μ the row's mean (0 for RMS norm), r = 1 / sqrt(mean((x - μ)²) + eps) and n = (x - μ) r:
//   y = n w + b
//   dx = r (g - mean(g) - n mean(g n)), where g = dy w; RMS norm leaves out mean(g)
//   dw = sum over rows of dy n
//
// Tiling: by rows (rows.cuh), in several passes, for whatever in_registers.cuh cannot take. A
// thread sums in f64, since f32 drifts over a long row. For dw it sums one pack of columns over 16
// rows, and a reduction adds those sums, so no atomics are needed.
#pragma once

#include "cuda/dense/normalization/arguments.cuh"
#include "cuda/dense/rows.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

template <class T, int kWidth>
__global__ void norm_in_passes(RowShape shape, Floats x, Floats weight, Floats bias, double eps,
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
  const T r = ::rsqrt(variance + T(eps));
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
__global__ void norm_gradient_in_passes(RowShape shape, Floats x, Floats weight, bool centred,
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
__global__ void norm_weight_sums(RowShape shape, Floats x, const NormStatistics<T>* statistics,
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

}  // namespace blksprs::cuda

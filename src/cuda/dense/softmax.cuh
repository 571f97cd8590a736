// With m the row's maximum and s = sum(exp(x - m)):
//   softmax        y = exp(x - m) / s       dx = y (dy - sum(dy y))
//   log softmax    y = x - m - log s        dx = dy - exp(y) sum(dy)
//   cross-entropy  l = log s + m - x[t]     dx = dl (softmax(x) - onehot(t))
//
// Tiling: by rows (rows.cuh). A thread sums in f64, since f32 drifts over a long row.
#pragma once

#include "cuda/dense/rows.cuh"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// A row's m and s. For a row of -∞ they are 0 and 1, which gives zeros and not NaN.
template <class T>
struct Normalizer {
  T largest;
  T total;

  __device__ T probability(T x) const { return ::exp(x - largest) / total; }
  __device__ T log_probability(T x) const { return x - largest - ::log(total); }
};

template <class T, int kWidth>
__device__ Normalizer<T> normalizer_of(const RowShape& shape, const Floats& x) {
  T largest = -INFINITY;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
    for (const T value : x.load<T, kWidth>(at).values) largest = Larger()(largest, value);
  });
  largest = reduce_row(largest, Larger());
  if (largest == -INFINITY) return {0, 1};
  double total = 0;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
    for (const T value : x.load<T, kWidth>(at).values) total += ::exp(value - largest);
  });
  return {largest, reduce_row(static_cast<T>(total), Plus())};
}

template <class T, int kWidth>
__global__ void softmax_rows(RowShape shape, Floats x, bool logarithm, Floats y) {
  await_last_kernel();
  if (shape.row() >= shape.rows) return;
  const Normalizer<T> row = normalizer_of<T, kWidth>(shape, x);
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
    auto pack = x.load<T, kWidth>(at);
    for (T& value : pack.values) {
      value = logarithm ? row.log_probability(value) : row.probability(value);
    }
    y.store(at, pack);
  });
}

template <class T, int kWidth>
__global__ void softmax_gradient(RowShape shape, Floats y, Floats dy, bool logarithm, Floats dx) {
  await_last_kernel();
  if (shape.row() >= shape.rows) return;
  double total = 0;
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
    const auto result = y.load<T, kWidth>(at);
    const auto incoming = dy.load<T, kWidth>(at);
    for (int n = 0; n < kWidth; ++n) total += logarithm ? incoming[n] : incoming[n] * result[n];
  });
  const T sum = reduce_row(static_cast<T>(total), Plus());
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t) {
    const auto result = y.load<T, kWidth>(at);
    auto pack = dy.load<T, kWidth>(at);
    for (int n = 0; n < kWidth; ++n) {
      pack[n] = logarithm ? pack[n] - ::exp(result[n]) * sum : result[n] * (pack[n] - sum);
    }
    dx.store(at, pack);
  });
}

template <class T, int kWidth>
__global__ void cross_entropy_rows(RowShape shape, Floats x, const int64_t* targets,
                                   int64_t ignored, const char* op, FaultChannel faults,
                                   T* losses) {
  await_last_kernel();
  const int64_t row = shape.row();
  if (row >= shape.rows) return;
  const int64_t target = targets[row];
  T loss = 0;
  if (target != ignored && (target < 0 || target >= shape.width)) {
    if (threadIdx.x == 0) report(faults, {IndexFault::kIndex, target, row, shape.width, op});
  } else if (target != ignored) {
    loss =
        -normalizer_of<T, kWidth>(shape, x).log_probability(x.get<T>(row * shape.width + target));
  }
  if (threadIdx.x == 0) losses[row] = loss;
}

template <class T, int kWidth>
__global__ void cross_entropy_gradient(RowShape shape, Floats x, const int64_t* targets,
                                       int64_t ignored, const T* dlosses, Floats dx) {
  await_last_kernel();
  if (shape.row() >= shape.rows) return;
  const int64_t target = targets[shape.row()];
  const bool counts = target != ignored && target >= 0 && target < shape.width;
  const T dloss = dlosses[shape.row()];
  const Normalizer<T> row = normalizer_of<T, kWidth>(shape, x);
  shape.for_each_pack<kWidth>([&](int64_t at, int64_t col) {
    auto pack = x.load<T, kWidth>(at);
    for (int n = 0; n < kWidth; ++n) {
      pack[n] = counts ? dloss * (row.probability(pack[n]) - (col + n == target)) : 0;
    }
    dx.store(at, pack);
  });
}

}  // namespace blksprs::cuda

// With m the row's maximum and s = sum(exp(x - m)):
//   softmax        y = exp(x - m) / s       dx = y (dy - sum(dy y))
//   log softmax    y = x - m - log s        dx = dy - exp(y) sum(dy)
//   cross-entropy  l = log s + m - x[t]     dx = dl (softmax(x) - onehot(t))
//
// Tiling: by rows (rows.cuh). A thread sums in f64, since f32 drifts over a long row.
#include "core/kernels/dense/softmax.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/rows.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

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
__global__ void row_losses(RowShape shape, Floats x, const int64_t* targets, int64_t ignored,
                           const char* op, FaultChannel faults, T* losses) {
  await_last_kernel();
  const int64_t row = shape.row();
  if (row >= shape.rows) return;
  const int64_t target = targets[row];
  T loss = 0;
  if (target != ignored && (target < 0 || target >= shape.width)) {
    if (threadIdx.x == 0) report(faults, {op, target, row, shape.width});
  } else if (target != ignored) {
    loss =
        -normalizer_of<T, kWidth>(shape, x).log_probability(x.get<T>(row * shape.width + target));
  }
  if (threadIdx.x == 0) losses[row] = loss;
}

template <class T, int kWidth>
__global__ void loss_gradient(RowShape shape, Floats x, const int64_t* targets, int64_t ignored,
                              const T* dlosses, Floats dx) {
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

/// The operands of a kernel over the rows of one matrix.
struct RowCall {
  explicit RowCall(const Tensor& matrix)
      : context(matrix.device()), shape(matrix), held(contiguous_of(matrix)), x(context, held) {}

  Context context;
  RowShape shape;
  Tensor held;
  Floats x;
};

class Softmax : public SoftmaxKernels {
  Tensor forward(const Tensor& x, bool logarithm) const override {
    const RowCall call(x);
    Tensor y = allocate_like(x);
    with_packs(x.dtype(), call.shape.width, {call.x}, [&]<class T, int kWidth>() {
      launch_early(call.context, softmax_rows<T, kWidth>, call.shape.grid(), call.shape, call.x,
                   logarithm, {call.context, y});
    });
    return y;
  }

  Tensor backward(const Tensor& y, const Tensor& gradient, bool logarithm) const override {
    const RowCall call(y);
    const Tensor held = contiguous_of(gradient);
    const Floats dy(call.context, held);
    Tensor dx = allocate_like(y);
    with_packs(y.dtype(), call.shape.width, {call.x, dy}, [&]<class T, int kWidth>() {
      launch_early(call.context, softmax_gradient<T, kWidth>, call.shape.grid(), call.shape, call.x,
                   dy, logarithm, {call.context, dx});
    });
    return dx;
  }

  Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                       int64_t ignored) const override {
    const RowCall call(logits);
    const Context& context = call.context;
    const Tensor held = contiguous_of(targets);
    Tensor losses = context.allocate(targets.shape(), compute_type(logits.dtype()));
    with_packs(logits.dtype(), call.shape.width, {call.x}, [&]<class T, int kWidth>() {
      launch_early(context, row_losses<T, kWidth>, call.shape.grid(), call.shape, call.x,
                   context.use<int64_t>(held), ignored, "cross_entropy",
                   per_device<IndexFaults>(context).channel(context), context.use<T>(losses));
    });
    return losses;
  }

  Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets, int64_t ignored,
                                const Tensor& dlosses) const override {
    const RowCall call(logits);
    const Context& context = call.context;
    const Tensor held[] = {contiguous_of(targets), contiguous_of(dlosses)};
    Tensor dx = allocate_like(logits);
    with_packs(logits.dtype(), call.shape.width, {call.x}, [&]<class T, int kWidth>() {
      launch_early(context, loss_gradient<T, kWidth>, call.shape.grid(), call.shape, call.x,
                   context.use<int64_t>(held[0]), ignored, context.use<T>(held[1]), {context, dx});
    });
    return dx;
  }
};

}  // namespace

const SoftmaxKernels& softmax_kernels() {
  static const Softmax kernels;
  return kernels;
}

}  // namespace blksprs::cuda

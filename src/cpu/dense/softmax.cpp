// With m the row's maximum and s = sum(exp(x - m)):
//   softmax        y = exp(x - m) / s       dx = y (dy - sum(dy y))
//   log softmax    y = x - m - log s        dx = dy - exp(y) sum(dy)
//   cross-entropy  l = -log softmax(x)[t]   dx = dl (softmax(x) - onehot(t))
//
// Tiling: one row at a time.
#include "core/kernels/dense/softmax.hpp"

#include "core/tensor/checks.hpp"
#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// y = log softmax(x). Subtracting the maximum first keeps the precision of large rows.
template <class T>
void log_softmax(const RowMap<T>& x, RowMap<T> y) {
  const T largest = x.template maxCoeff<Eigen::PropagateNaN>();
  y = x;
  if (largest == -kInfinity<T>) return;
  y -= largest;
  const T log_total = softmax_in_place(y);
  y = x - largest - log_total;
}

class Softmax : public SoftmaxKernels {
  Tensor forward(const Tensor& input, bool logarithm) const override {
    return with_float_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(input);
      const Rows<T> y(input.shape());
      for_each_row(input, [&](int64_t row) {
        if (logarithm) return log_softmax(x[row], y[row]);
        y[row] = x[row];
        softmax_in_place(y[row]);
      });
      return y.as(input.dtype());
    });
  }

  Tensor backward(const Tensor& result, const Tensor& gradient, bool logarithm) const override {
    return with_float_type(result.dtype(), [&]<class T>(T) {
      const Rows<T> y(result);
      const Rows<T> dy(gradient);
      const Rows<T> dx(result.shape());
      for_each_row(result, [&](int64_t row) {
        if (logarithm) {
          dx[row] = y[row];
          exponentiate(dx[row]);
          dx[row] = dy[row] - dx[row] * sum_of(dy[row]);
        } else {
          dx[row] = y[row] * (dy[row] - sum_of(dy[row] * y[row]));
        }
      });
      return dx.as(result.dtype());
    });
  }

  Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                       int64_t ignored) const override {
    const Rows<int64_t> target(targets);
    const int64_t classes = logits.size(1);
    for (int64_t row = 0; row < logits.size(0); ++row) {
      const int64_t index = target.data()[row];
      if (index == ignored || (index >= 0 && index < classes)) continue;
      fail_index("cross_entropy", index, row, classes);
    }
    return with_float_type(logits.dtype(), [&]<class T>(T) {
      const Rows<T> x(logits);
      const Rows<T> losses(targets.shape());
      for_each_row(logits, [&](int64_t row) {
        const int64_t index = target.data()[row];
        Row<T> scores(classes);
        if (index != ignored) log_softmax(x[row], RowMap<T>(scores.data(), classes));
        losses.data()[row] = index == ignored ? 0 : -scores[index];
      });
      return losses.as(kTypeOf<T>);
    });
  }

  Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets, int64_t ignored,
                                const Tensor& dlosses) const override {
    const Rows<int64_t> target(targets);
    return with_float_type(logits.dtype(), [&]<class T>(T) {
      const Rows<T> dloss(dlosses);
      const Rows<T> dx(copy_of(logits, kTypeOf<T>));
      for_each_row(logits, [&](int64_t row) {
        if (target.data()[row] == ignored) {
          dx[row].setZero();
          return;
        }
        softmax_in_place(dx[row]);
        dx[row][target.data()[row]] -= 1;
        dx[row] *= dloss.data()[row];
      });
      return dx.as(logits.dtype());
    });
  }
};

}  // namespace

const SoftmaxKernels& softmax_kernels() {
  static const Softmax kernels;
  return kernels;
}

}  // namespace blksprs::cpu

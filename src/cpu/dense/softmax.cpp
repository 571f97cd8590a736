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
  Tensor forward(const Tensor& stack, bool logarithm) const override {
    const Tensor input = rows_along_middle(stack);
    return with_float_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(input);
      const Rows<T> y(input.shape());
      for_each_row(input, [&](int64_t row) {
        if (logarithm) return log_softmax(x[row], y[row]);
        y[row] = x[row];
        softmax_in_place(y[row]);
      });
      return stack_of_rows(y.as(input.dtype()), stack.shape());
    });
  }

  Tensor backward(const Tensor& stack, const Tensor& gradient, bool logarithm) const override {
    const Tensor result = rows_along_middle(stack);
    return with_float_type(result.dtype(), [&]<class T>(T) {
      const Rows<T> y(result);
      const Rows<T> dy(rows_along_middle(gradient));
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
      return stack_of_rows(dx.as(result.dtype()), stack.shape());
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
                                const Tensor& dlosses, const Tensor& dlogits,
                                bool wants_losses) const override {
    Tensor losses = wants_losses ? cross_entropy(logits, targets, ignored) : Tensor();
    const Rows<int64_t> target(targets);
    with_float_type(logits.dtype(), [&]<class T>(T) {
      const Rows<T> dloss(dlosses);
      copy_into(dlogits, logits);
      const Rows<T> dx(dlogits);
      for_each_row(logits, [&](int64_t row) {
        if (target.data()[row] == ignored) {
          dx[row].setZero();
          return;
        }
        softmax_in_place(dx[row]);
        dx[row][target.data()[row]] -= 1;
        dx[row] *= dloss.data()[row];
      });
      if (dlogits.dtype() != kTypeOf<T>) copy_into(dlogits, dx.as(kTypeOf<T>));
    });
    return losses;
  }
};

}  // namespace

const SoftmaxKernels& softmax_kernels() {
  static const Softmax kernels;
  return kernels;
}

}  // namespace blksprs::cpu

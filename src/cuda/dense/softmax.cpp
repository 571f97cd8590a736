// Softmax and its relatives, as fused functions. With m the row's maximum and s = sum(exp(x - m)):
//   softmax        y = exp(x - m) / s       dx = y (dy - sum(dy y))
//   log softmax    y = x - m - log s        dx = dy - exp(y) sum(dy)
//   cross-entropy  l = log s + m - x[t]     dx = dl (softmax(x) - onehot(t))
#include "core/kernels/dense/softmax.hpp"

#include "core/kernels/dense/fusion.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/indexing/indexing.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

using Exprs = BuiltInFusion::Exprs;
constexpr ValueKind kFloating = ValueKind::floating;
constexpr ValueKind kInteger = ValueKind::integer;

/// A row's m and s. For a row of -∞ they are 0 and 1, which gives zeros and not NaN.
struct Normalizer {
  explicit Normalizer(const Expr& x) {
    const Expr highest = amax(x, -1, true);
    const Expr is_empty = highest == -INFINITY;
    largest = where(is_empty, 0, highest);
    const Expr weight = exp(x - largest);
    total = where(is_empty, 1, sum(weight, -1, true));
    probability = weight * (1 / total);
  }

  Expr log_probability(const Expr& x) const { return x - largest - log(total); }

  Expr largest;
  Expr total;
  Expr probability;
};

/// Of the logits, the targets, the ignored target, the targets' logits and the losses' gradient.
template <bool kGivesGradient, bool kGivesLoss>
const BuiltInFusion& fused_loss() {
  static const BuiltInFusion fusion(
      {kFloating, kInteger, kInteger, kFloating, kFloating}, [](const Exprs& x) {
        const Normalizer row(x[0]);
        const Expr is_ignored = x[1] == x[2];
        const Expr error =
            where(variable(Variable::column) == x[1], row.probability - 1, row.probability);
        Exprs results;
        if (kGivesGradient) results.push_back(where(is_ignored, 0, x[4] * error));
        if (kGivesLoss) results.push_back(where(is_ignored, 0, -row.log_probability(x[3])));
        return results;
      });
  return fusion;
}

Tensor along_rows(const Tensor& stack) { return transposed_view(stack, 1, 2); }
Tensor as_column(const Tensor& vector) { return reshaped(vector, {vector.numel(), 1}); }

/// This is what reports a target that is out of range.
Tensor logits_of_targets(const Tensor& logits, const Tensor& targets, int64_t ignored) {
  return as_column(gather("cross_entropy", reshaped(logits, {logits.size(0), logits.size(1), 1}),
                          reshaped(targets, {targets.numel(), 1, 1}), ignored));
}

Tensor room_for_losses(const Tensor& logits) {
  return allocate({logits.size(0), 1}, compute_type(logits.dtype()), logits.device());
}

class Softmax : public SoftmaxKernels {
  Tensor forward(const Tensor& x, bool logarithm) const override {
    static const BuiltInFusion plain(
        {kFloating}, [](const Exprs& in) { return Exprs{Normalizer(in[0]).probability}; });
    static const BuiltInFusion logged({kFloating}, [](const Exprs& in) {
      return Exprs{Normalizer(in[0]).log_probability(in[0])};
    });
    Tensor y = allocate_like(x);
    (logarithm ? logged : plain)({along_rows(x)}, {along_rows(y)});
    return y;
  }

  Tensor backward(const Tensor& y, const Tensor& dy, bool logarithm) const override {
    static const BuiltInFusion plain({kFloating, kFloating}, [](const Exprs& in) {
      return Exprs{in[0] * (in[1] - sum(in[1] * in[0], -1, true))};
    });
    static const BuiltInFusion logged({kFloating, kFloating}, [](const Exprs& in) {
      return Exprs{in[1] - exp(in[0]) * sum(in[1], -1, true)};
    });
    Tensor dx = allocate_like(y);
    (logarithm ? logged : plain)({along_rows(y), along_rows(dy)}, {along_rows(dx)});
    return dx;
  }

  Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                       int64_t ignored) const override {
    const Tensor losses = room_for_losses(logits);
    fused_loss<false, true>()(
        {logits, as_column(targets), ignored, logits_of_targets(logits, targets, ignored), 0},
        {losses});
    return reshaped(losses, targets.shape());
  }

  Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets, int64_t ignored,
                                const Tensor& dlosses, const Tensor& dlogits,
                                bool wants_losses) const override {
    if (!wants_losses) {
      fused_loss<true, false>()({logits, as_column(targets), ignored, 0, as_column(dlosses)},
                                {dlogits});
      return {};
    }
    const Tensor losses = room_for_losses(logits);
    fused_loss<true, true>()({logits, as_column(targets), ignored,
                              logits_of_targets(logits, targets, ignored), as_column(dlosses)},
                             {dlogits, losses});
    return reshaped(losses, targets.shape());
  }
};

}  // namespace

const SoftmaxKernels& softmax_kernels() {
  static const Softmax kernels;
  return kernels;
}

}  // namespace blksprs::cuda

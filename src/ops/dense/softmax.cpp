#include "blksprs/ops/softmax.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/softmax.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor normalize(std::string_view op, const Tensor& x, int dim, bool logarithm) {
  const OpScope scope(op, x);
  check_floating(op, "x", x);
  if (x.dim() == 0) return normalize(op, as_vector(op, x, dim), 0, logarithm).reshape({});
  if (axis_of(op, dim, x.shape()) != x.dim() - 1) {
    return normalize(op, x.transpose(dim, -1), -1, logarithm).transpose(dim, -1).contiguous();
  }
  if (x.numel() == 0) return x.clone();
  const Tensor y = backend(x.device()).softmax.forward(as_rows(x), logarithm);
  return attach_gradient(reshaped(y, x.shape()), {x}, [logarithm, y = Saved(y)](const Tensor& dy) {
    const Tensor dx = backend(dy.device()).softmax.backward(y.get(), as_rows(dy), logarithm);
    return Gradients{reshaped(dx, dy.shape())};
  });
}

/// Each row's loss, in the compute type and the shape of `targets`.
Tensor row_losses(const Tensor& logits, const Tensor& targets, int64_t ignored) {
  if (targets.numel() == 0) return sum(logits, -1).to(compute_type(logits.dtype()));
  const Tensor rows = as_rows(logits);
  const Tensor flat_targets = contiguous_as(targets, DType::i64).flatten();
  const Tensor losses = backend(logits.device()).softmax.cross_entropy(rows, flat_targets, ignored);
  return attach_gradient(reshaped(losses, targets.shape()), {logits},
                         [ignored, shape = logits.shape(), rows = Saved(rows),
                          targets = Saved(flat_targets)](const Tensor& dlosses) {
                           const Tensor dlogits =
                               backend(dlosses.device())
                                   .softmax.cross_entropy_backward(rows.get(), targets.get(),
                                                                   ignored, dlosses.flatten());
                           return Gradients{reshaped(dlogits, shape)};
                         });
}

}  // namespace

Tensor softmax(const Tensor& x, int dim) { return normalize("softmax", x, dim, false); }
Tensor log_softmax(const Tensor& x, int dim) { return normalize("log_softmax", x, dim, true); }

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  constexpr auto kOp = "cross_entropy";
  const OpScope scope(kOp, logits, targets);
  check_floating(kOp, "logits", logits);
  check_min_rank(kOp, "logits", logits, 1);
  check_positive(kOp, "the number of classes", logits.size(-1));
  check_integer(kOp, "targets", targets);
  check_device(kOp, "targets", targets, logits.device());
  check_shape(kOp, "targets", targets, leading(logits.shape(), 1));

  Tensor loss = row_losses(logits, targets, options.ignore_index);
  if (options.reduction != Reduction::none) loss = sum(loss);
  if (options.reduction == Reduction::mean) {
    loss = loss / maximum(sum(targets != options.ignore_index), 1);
  }
  return loss.to(autocast_result(logits.dtype()));
}

}  // namespace blksprs

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/softmax.hpp"
#include "core/kernels/dense/matmul.hpp"
#include "core/kernels/dense/softmax.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

void check_targets(std::string_view op, const Tensor& targets, const Tensor& rows,
                   int64_t classes) {
  check_positive(op, "the number of classes", classes);
  check_integer(op, "targets", targets);
  check_device(op, "targets", targets, rows.device());
  check_shape(op, "targets", targets, leading(rows.shape(), 1));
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
                           const Tensor dlogits = allocate_like(rows.get());
                           backend(dlosses.device())
                               .softmax.cross_entropy_backward(rows.get(), targets.get(), ignored,
                                                               dlosses.flatten(), dlogits, false);
                           return Gradients{reshaped(dlogits, shape)};
                         });
}

/// From the losses of the rows, or for a reduction from their sum.
Tensor finished(const Tensor& loss, const Tensor& targets, const CrossEntropyOptions& options,
                DType dtype) {
  if (options.reduction != Reduction::mean) return loss.to(autocast_result(dtype));
  return (loss / maximum(sum(targets != options.ignore_index), 1)).to(autocast_result(dtype));
}

/// A classifier's rows, a chunk at a time.
class Chunks {
 public:
  struct Results {
    Tensor losses;
    /// In the compute type, where they are wanted.
    Tensor dx{};
    Tensor dweight{};
  };

  /// x and the weight have one type.
  Chunks(const Tensor& x, const Tensor& weight, const Tensor& targets, int64_t ignored)
      : x_(x), weight_(weight), targets_(targets), ignored_(ignored) {}

  /// `dlosses` may be undefined if no gradient is wanted.
  Results run(const Tensor& dlosses, bool wants_dx, bool wants_dweight) const {
    const Tensor x = x_.get();
    const Tensor weight = weight_.get();
    const Backend& kernels = backend(x.device());
    const DType exact = compute_type(x.dtype());
    const int64_t rows = x.size(0);
    Results results{allocate({rows}, exact, x.device())};
    if (wants_dx) results.dx = allocate(x.shape(), exact, x.device());
    for (int64_t first = 0, step = rows_at_once(rows, weight); first < rows; first += step) {
      const auto part = [&](const Tensor& all) {
        return slice_view(all, 0, first, std::min(step, rows - first));
      };
      const Tensor logits = kernels.matmul.multiply(part(x), transposed_view(weight, 0, 1), {});
      const Tensor targets = part(targets_.get());
      if (!wants_dx && !wants_dweight) {
        copy_into(part(results.losses), kernels.softmax.cross_entropy(logits, targets, ignored_));
        continue;
      }
      copy_into(part(results.losses), kernels.softmax.cross_entropy_backward(
                                          logits, targets, ignored_, part(dlosses), logits, true));
      if (wants_dx) copy_into(part(results.dx), kernels.matmul.multiply(logits, weight, {exact}));
      if (wants_dweight)
        results.dweight = kernels.matmul.multiply(transposed_view(logits, 0, 1), part(x),
                                                  {exact, {}, results.dweight, true});
    }
    return results;
  }

 private:
  /// At most a quarter of them, and about 2^27 logits. But each chunk also passes over the weight's
  /// gradient, which only a long product hides.
  static int64_t rows_at_once(int64_t rows, const Tensor& weight) {
    const int64_t most = std::max<int64_t>((1 << 27) / weight.size(0), 2048);
    const int64_t chunks = std::max<int64_t>(ceil_div(rows, most), 4);
    return round_up(ceil_div(rows, chunks), 64);
  }

  Saved<Tensor> x_;
  Saved<Tensor> weight_;
  Saved<Tensor> targets_;
  int64_t ignored_;
};

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  constexpr auto kOp = "cross_entropy";
  const OpScope scope(kOp, logits, targets);
  check_floating(kOp, "logits", logits);
  check_min_rank(kOp, "logits", logits, 1);
  check_targets(kOp, targets, logits, logits.size(-1));
  const Tensor losses = row_losses(logits, targets, options.ignore_index);
  return finished(options.reduction == Reduction::none ? losses : sum(losses), targets, options,
                  logits.dtype());
}

template <class>
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const CrossEntropyOptions& options) {
  constexpr auto kOp = "linear_cross_entropy";
  const OpScope scope(kOp, x, weight, targets);
  check_linear_arguments(x, weight, {}, kOp);
  const DType dtype = autocast_type(kOp, "x", x);
  check_operand(kOp, "weight", weight, dtype, x.device());
  check_targets(kOp, targets, x, weight.size(0));
  if (x.numel() == 0) return cross_entropy(linear(x, weight), targets, options);

  const Chunks chunks(as_rows(contiguous_as(x, dtype)), contiguous_as(weight, dtype),
                      contiguous_as(targets, DType::i64).flatten(), options.ignore_index);
  const bool wants_dx = grad_enabled() && x.requires_grad();
  const bool wants_dweight = grad_enabled() && weight.requires_grad();
  if (options.reduction == Reduction::none) {
    const Tensor losses = attach_gradient(
        reshaped(chunks.run({}, false, false).losses, targets.shape()), {x, weight},
        [=, shape = x.shape()](const Tensor& dlosses) {
          const auto found = chunks.run(dlosses.flatten(), wants_dx, wants_dweight);
          return Gradients{wants_dx ? reshaped(found.dx, shape) : Tensor(), found.dweight};
        });
    return finished(losses, targets, options, dtype);
  }

  // All rows weigh the same, so the gradients are known but for a factor, and the logits are
  // computed only once. Small probabilities would vanish in f16 without the boost.
  const double boost = dtype == DType::f16 ? 1024 : 1;
  const Tensor dlosses =
      filled({}, boost, compute_type(dtype), x.device()).expand({targets.numel()});
  const Chunks::Results found = chunks.run(dlosses, wants_dx, wants_dweight);
  const Tensor total = attach_gradient(
      sum(found.losses), {x, weight},
      [boost, dx = found.dx, dweight = found.dweight, shape = x.shape(),
       dx_type = x.dtype()](const Tensor& dtotal) {
        const Tensor factor = dtotal / boost;
        if (dweight.defined()) apply(ElementOp::mul, dweight.dtype(), dweight, {dweight, factor});
        return Gradients{dx.defined() ? reshaped(elementwise(kOp, ElementOp::mul, dx.dtype(),
                                                             dx_type, {dx, factor}),
                                                 shape)
                                      : dx,
                         dweight};
      });
  return finished(total, targets, options, dtype);
}
template BLKSPRS_EXPORTED Tensor linear_cross_entropy(const Tensor&, const Tensor&, const Tensor&,
                                                      const CrossEntropyOptions&);

}  // namespace blksprs

#include "blksprs/ops/softmax.hpp"

#include "core/kernels/dense/softmax.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor normalize(std::string_view op, const Tensor& x, int dim, bool logarithm) {
  const OpScope scope(op, x);
  check_floating(op, "x", x);
  if (x.dim() == 0) return normalize(op, as_vector(op, x, dim), 0, logarithm).reshape({});
  const int axis = axis_of(op, dim, x.shape());
  if (x.numel() == 0) return x.clone();
  const Tensor y = backend(x.device()).softmax.forward(stacked_at(x, axis), logarithm);
  return attach_gradient(reshaped(y, x.shape()), {x}, [logarithm, y = Saved(y)](const Tensor& dy) {
    const Tensor result = y.get();
    const Tensor dx =
        backend(dy.device()).softmax.backward(result, reshaped(dy, result.shape()), logarithm);
    return Gradients{reshaped(dx, dy.shape())};
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int dim) { return normalize("softmax", x, dim, false); }
Tensor log_softmax(const Tensor& x, int dim) { return normalize("log_softmax", x, dim, true); }

}  // namespace blksprs

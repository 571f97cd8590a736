#include "core/kernels/dense/softmax.hpp"

#include "core/tensor/copy.hpp"
#include "cuda/dense/rows.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/dense/softmax.cuh";
constexpr Kernel<RowShape, Floats, bool, Floats> kSoftmax(kFile, "softmax_rows", packed_floats);
constexpr Kernel<RowShape, Floats, Floats, bool, Floats> kGradient(kFile, "softmax_gradient",
                                                                   packed_floats);
constexpr Kernel<RowShape, Floats, const int64_t*, int64_t, const char*, FaultChannel, void*>
    kLosses(kFile, "cross_entropy_rows", packed_floats);
constexpr Kernel<RowShape, Floats, const int64_t*, int64_t, const void*, Floats> kLossGradient(
    kFile, "cross_entropy_gradient", packed_floats);
const Listed kListed{&kSoftmax, &kGradient, &kLosses, &kLossGradient};

/// The operands of a kernel over the rows of one matrix.
struct RowCall {
  explicit RowCall(const Tensor& matrix)
      : context(matrix.device()),
        shape(rows_of(matrix)),
        held(contiguous_of(matrix)),
        x(context, held) {}

  /// The kernel gets the shape, x and the rest. `other` is a second matrix that it reads.
  template <class... Rest>
  void run(const Kernel<RowShape, Floats, Rest...>& kernel, const Floats& other,
           std::type_identity_t<Rest>... rest) const {
    launch(context, kernel(compute_type(held.dtype()), pack_width(shape.width, {x, other})),
           early(grid_of(shape)), shape, x, rest...);
  }

  Context context;
  RowShape shape;
  Tensor held;
  Floats x;
};

class Softmax : public SoftmaxKernels {
  Tensor forward(const Tensor& x, bool logarithm) const override {
    const RowCall call(x);
    Tensor y = allocate_like(x);
    call.run(kSoftmax, {}, logarithm, {call.context, y});
    return y;
  }

  Tensor backward(const Tensor& y, const Tensor& gradient, bool logarithm) const override {
    const RowCall call(y);
    const Tensor held = contiguous_of(gradient);
    const Floats dy(call.context, held);
    Tensor dx = allocate_like(y);
    call.run(kGradient, dy, dy, logarithm, {call.context, dx});
    return dx;
  }

  Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                       int64_t ignored) const override {
    const RowCall call(logits);
    const Context& context = call.context;
    const Tensor held = contiguous_of(targets);
    Tensor losses = context.allocate(targets.shape(), compute_type(logits.dtype()));
    call.run(kLosses, {}, context.use<int64_t>(held), ignored, "cross_entropy",
             per_device<IndexFaults>(context).channel(context), context.use(losses));
    return losses;
  }

  Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets, int64_t ignored,
                                const Tensor& dlosses) const override {
    const RowCall call(logits);
    const Context& context = call.context;
    const std::array held{contiguous_of(targets), contiguous_of(dlosses)};
    Tensor dx = allocate_like(logits);
    call.run(kLossGradient, {}, context.use<int64_t>(held[0]), ignored, context.use(held[1]),
             {context, dx});
    return dx;
  }
};

}  // namespace

const SoftmaxKernels& softmax_kernels() {
  static const Softmax kernels;
  return kernels;
}

}  // namespace blksprs::cuda

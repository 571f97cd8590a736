#include "core/kernels/dense/rotary.hpp"

#include "cuda/dense/arguments.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<RotaryArguments> kRotate("cuda/dense/rotary.cuh", "rotary_pairs",
                                          [](int) { return every({wide_floats()}); });
const Listed kListed{&kRotate};

class Rotary : public RotaryKernels {
  Tensor rotate(const Tensor& x, const Tensor& positions, const Rotation& rotation) const override {
    const Context context(x.device());
    Tensor out = context.allocate(x.shape(), x.dtype());
    const Shape rows = leading(x.shape(), 1);
    const Shape position_strides =
        positions.defined() ? broadcast_strides(positions.shape(), positions.strides(), rows)
                            : broadcast_strides({rows.back()}, {1}, rows);

    launch(context, kRotate(compute_type(x.dtype())),
           thread_per_item(ceil_div(rows.numel(), RotaryArguments::kWarpRows) * kWarpSize),
           {{context, x},
            {context, positions},
            {context, out},
            {rows, {leading(x.strides(), 1), position_strides}},
            rows.numel(),
            x.size(-1),
            x.strides().back(),
            rotation});
    return out;
  }
};

}  // namespace

const RotaryKernels& rotary_kernels() {
  static const Rotary kernels;
  return kernels;
}

}  // namespace blksprs::cuda

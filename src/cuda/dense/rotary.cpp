#include "core/kernels/dense/rotary.hpp"

#include "cuda/dense/arguments.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<RotaryArguments<>> kRotate("cuda/dense/rotary.cuh", "rotary_pairs", [](int) {
  return joined({every({{DType::f64, DType::f32, DType::f16, DType::bf16}, {1, 4}}),
                 every({{DType::f16, DType::bf16}, {8}})});
});
const Listed kListed{&kRotate};

int pack_width(const Context& context, const Tensor& x, const Rotation& rotation) {
  if (x.numel() <= 4096) return 1;  // more threads with one angle each are done sooner
  int64_t grain = 2 * rotation.pairs | x.size(-1);
  for (const int64_t stride : leading(x.strides(), 1)) grain |= 2 * stride;
  for (int width = is_half(x.dtype()) ? 8 : 4; width >= 4; width /= 2) {
    if (x.strides().back() == 1 && grain % (int64_t{2} * width) == 0 &&
        Floats(context, x).is_aligned_for(width))
      return width;
  }
  return 1;
}

/// The longest axis along which the position stays the same, or -1.
int shared_axis(const Shape& rows, const Shape& position_strides) {
  int longest = -1;
  for (int axis = 0; axis < std::ssize(rows); ++axis) {
    if (position_strides[axis] == 0 && (longest < 0 || rows[axis] > rows[longest])) longest = axis;
  }
  return longest;
}

class Rotary : public RotaryKernels {
  Tensor rotate(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
                const Rotation& rotation) const override {
    const Context context(x.device());
    Tensor out = context.allocate(x.shape(), x.dtype());
    if (out.numel() == 0) return out;
    Shape groups = leading(x.shape(), 1);
    std::array strides{leading(x.strides(), 1),
                       positions.defined()
                           ? broadcast_strides(positions.shape(), positions.strides(), groups)
                           : broadcast_strides({groups.back()}, {1}, groups),
                       leading(out.strides(), 1), broadcast_strides({}, {}, groups)};
    RotaryArguments<>::Shared shared;
    if (const int axis = shared_axis(groups, strides[1]); axis >= 0) {
      const int64_t extent = std::exchange(groups[axis], ceil_div(groups[axis], kMostRowsInGroup));
      shared = {extent, strides[0][axis], strides[2][axis],
                static_cast<int>(ceil_div(extent, groups[axis]))};
      strides[3][axis] = 1;
      for (Shape& own : strides) own[axis] *= shared.in_group;
    }
    const int width = pack_width(context, x, rotation);
    const int64_t lanes = ceil_div(x.size(-1), int64_t{2} * width);
    const double log_ratio =
        -std::log(rotation.base) / static_cast<double>(std::max<int64_t>(rotation.pairs, 1));
    launch(context, kRotate(x.dtype(), width), early(thread_per_item(groups.numel() * lanes)),
           {context.use(x),
            {context, positions},
            context.use(out),
            {groups, strides},
            groups.numel(),
            shared,
            x.size(-1),
            x.strides().back(),
            rotation,
            context.use_if_defined<double>(frequencies),
            std::exp(log_ratio),
            log_ratio,
            lanes});
    return out;
  }
};

}  // namespace

const RotaryKernels& rotary_kernels() {
  static const Rotary kernels;
  return kernels;
}

}  // namespace blksprs::cuda

#include "core/kernels/dense/rotary.hpp"

#include <bit>

#include "cuda/dense/arguments.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<RotaryArguments<>> kRotate("cuda/dense/rotary.cuh", "rotary_pairs", [](int) {
  return every({{DType::f64, DType::f32, DType::f16, DType::bf16}, {1, 4}});
});
const Listed kListed{&kRotate};

class Rotary : public RotaryKernels {
  Tensor rotate(const Tensor& x, const Tensor& positions, const Rotation& rotation) const override {
    const Context context(x.device());
    Tensor out = context.allocate(x.shape(), x.dtype());
    const Shape rows = leading(x.shape(), 1);
    const Shape position_strides =
        positions.defined() ? broadcast_strides(positions.shape(), positions.strides(), rows)
                            : broadcast_strides({rows.back()}, {1}, rows);
    int64_t grain = 2 * rotation.pairs | x.size(-1);
    for (const int64_t stride : leading(x.strides(), 1)) grain |= 2 * stride;
    const int width =
        x.strides().back() == 1 && grain % 8 == 0 && Floats(context, x).is_aligned_for(4) ? 4 : 1;
    const auto lanes = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
        std::min<int64_t>(ceil_div(x.size(-1), int64_t{2} * width), kWarpSize))));
    // A warp with more rows spends less on its frequencies, but few warps leave the GPU idle.
    const int warp_rows =
        x.numel() >= 1 << 24 ? kWarpSize : std::min(4 * kWarpSize / lanes, kWarpSize);
    const double log_ratio =
        -std::log(rotation.base) / static_cast<double>(std::max<int64_t>(rotation.pairs, 1));
    launch(context, kRotate(x.dtype(), width),
           early(thread_per_item(ceil_div(rows.numel(), warp_rows) * kWarpSize)),
           {context.use(x),
            {context, positions},
            context.use(out),
            {rows, {leading(x.strides(), 1), position_strides}},
            rows.numel(),
            x.size(-1),
            x.strides().back(),
            rotation,
            std::exp(log_ratio),
            log_ratio,
            lanes,
            warp_rows});
    return out;
  }
};

}  // namespace

const RotaryKernels& rotary_kernels() {
  static const Rotary kernels;
  return kernels;
}

}  // namespace blksprs::cuda

#include "core/kernels/dense/reduction.hpp"

#include <bit>

#include "core/tensor/copy.hpp"
#include "cuda/dense/arguments.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ReduceOp, Values, void*, Cut> kReduce("cuda/dense/reduction.cuh", "reduce_chunks",
                                                       [](int) {
                                                         return every({compute_types()});
                                                       });
const Listed kListed{&kReduce};

class Reductions : public ReductionKernels {
  Tensor reduce(ReduceOp op, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    const AxisSplit shape = split_at(x.shape(), 1);
    const auto power_of_two = [](int64_t count, int64_t most) {
      return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
    };
    const int most_lanes = kBlockThreads / power_of_two(shape.inner, kWarpSize);
    const int lanes = power_of_two(ceil_div(shape.extent, 4), most_lanes);
    const Cut cut{shape, ceil_div(shape.extent, lanes * Cut::kValuesPerLane), lanes};

    Tensor y = context.allocate({shape.outer, cut.chunks, shape.inner}, compute_type(x.dtype()));
    launch(context, kReduce(y.dtype()), early(thread_per_item(y.numel() * lanes)), op, {context, x},
           context.use(y), cut);
    if (cut.chunks == 1) return reshaped(std::move(y), {shape.outer, shape.inner});
    return reduce(op, y);
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const Reductions kernels;
  return kernels;
}

}  // namespace blksprs::cuda

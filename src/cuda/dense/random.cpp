#include "core/kernels/dense/random.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/dense/random.cuh";
constexpr Kernel<Floats, int64_t, bool, RandomStream> kDraw(kFile, "random_draw", [](int) {
  return every({wide_floats()});
});
constexpr Kernel<Floats, int64_t, RandomStream, uint32_t, double, Floats> kDropout(kFile, "dropout",
                                                                                   packed_floats);
const Listed kListed{&kDraw, &kDropout};

class Random : public RandomKernels {
  void fill(const Tensor& out, Distribution distribution, RandomStream random) const override {
    const Context context(out.device());
    launch(context, kDraw(compute_type(out.dtype())), thread_per_item(ceil_div(out.numel(), 4)),
           {context, out}, out.numel(), distribution == Distribution::normal, random);
  }

  Tensor dropout(const Tensor& input, const DropoutRule& rule) const override {
    const Context context(input.device());
    const Tensor held = contiguous_of(input);
    const Floats x(context, held);
    Tensor y = allocate_like(input);
    launch(context, kDropout(compute_type(y.dtype()), pack_width(y.numel(), {x})),
           early(thread_per_item(ceil_div(y.numel(), 4))), x, y.numel(), rule.random,
           rule.threshold, rule.scale, {context, y});
    return y;
  }
};

}  // namespace

const RandomKernels& random_kernels() {
  static const Random kernels{};
  return kernels;
}

}  // namespace blksprs::cuda

// Uniform and normal values, and dropout, as core/kernels/dense/random.hpp defines them.
//
// Tiling: a thread takes the four elements that share one Philox block.
#include "core/kernels/dense/random.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

template <class T>
__global__ void draw(Floats out, int64_t count, Distribution distribution, RandomStream random) {
  const int64_t first = item_index() * 4;
  const RandomWords words = random.resolved()(item_index());
  Pack<T, 4> values;
  for (int n = 0; n < 4; ++n) values[n] = static_cast<T>(words[n] >> 8) / (1 << 24);
  if (distribution == Distribution::normal) {
    for (int n = 0; n < 4; n += 2) {
      const T radius = ::sqrt(-2 * ::log(1 - values[n]));
      values[n] = radius * ::cospi(2 * values[n + 1]);
      values[n + 1] = radius * ::sinpi(2 * values[n + 1]);
    }
  }
  for (int n = 0; n < 4; ++n) {
    if (first + n < count) out.set(first + n, values[n]);
  }
}

template <class T, int kWidth>
__global__ void drop(Floats x, int64_t count, RandomStream random, uint32_t threshold, T scale,
                     Floats y) {
  await_last_kernel();
  const int64_t first = item_index() * 4;
  const RandomWords words = random.resolved()(item_index());
#pragma unroll
  for (int start = 0; start < 4; start += kWidth) {
    if (first + start >= count) return;
    auto pack = x.load<T, kWidth>(first + start);
    for (int n = 0; n < kWidth; ++n) pack[n] *= words[start + n] < threshold ? 0 : scale;
    y.store(first + start, pack);
  }
}

class Random : public RandomKernels {
  void fill(const Tensor& out, Distribution distribution, RandomStream random) const override {
    const Context context(out.device());
    with_float_type(out.dtype(), [&]<class T>(T) {
      launch(context, "random_draw", draw<T>, thread_per_item(ceil_div(out.numel(), 4)),
             {context, out}, out.numel(), distribution, random);
    });
  }

  Tensor dropout(const Tensor& input, const DropoutRule& rule) const override {
    const Context context(input.device());
    const Tensor held = contiguous_of(input);
    const Floats x(context, held);
    Tensor y = allocate_like(input);
    const bool packed = pack_width(y.numel(), {x}) == 4;
    with_float_type(y.dtype(), [&]<class T>(T) {
      launch(context, packed ? "dropout_packs" : "dropout", packed ? drop<T, 4> : drop<T, 1>,
             early(thread_per_item(ceil_div(y.numel(), 4))), x, y.numel(), rule.random,
             rule.threshold, static_cast<T>(rule.scale), {context, y});
    });
    return y;
  }
};

}  // namespace

const RandomKernels& random_kernels() {
  static const Random kernels{};
  return kernels;
}

}  // namespace blksprs::cuda

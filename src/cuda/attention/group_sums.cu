// out[b, h] = Σ x[b, h × group + g], over g in order, in the compute type.
//
// Tiling: a thread takes one element, or eight neighbours of f16 or bf16.
#include "core/tensor/strided_loop.hpp"
#include "cuda/attention/group_sums.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

/// `packs` maps a pack of the result to its offsets in x and in the result.
template <class T, int kWidth>
__global__ void add_heads(Floats x, int64_t head_stride, int group,
                          const __grid_constant__ StridedLoop<2> packs, int64_t count, Floats out) {
  const int64_t n = item_index();
  if (n >= count) return;
  const auto [source, target] =
      n <= UINT32_MAX ? packs.offsets(static_cast<uint32_t>(n)) : packs.offsets(n);
  auto sums = Pack<T, kWidth>::of(0);
#pragma unroll 4
  for (int head = 0; head < group; ++head) {
    const auto terms = x.load<T, kWidth>(source + head * head_stride);
    for (int col = 0; col < kWidth; ++col) sums[col] += terms[col];
  }
  out.store(target, sums);
}

template <class T, int kWidth>
void run(const Context& context, const Tensor& x, const Tensor& out) {
  const int64_t group = x.size(1) / out.size(1);
  const Shape packs = concatenated(leading(out.shape(), 1), {out.size(3) / kWidth});
  const Shape from{x.strides()[0], x.strides()[1] * group, x.strides()[2], kWidth};
  launch(context, add_heads<T, kWidth>, thread_per_item(packs.numel()), {context, x},
         x.strides()[1], group, {packs, {from, concatenated(leading(out.strides(), 1), {kWidth})}},
         packs.numel(), {context, out});
}

}  // namespace

void sum_groups(const Context& context, const Tensor& x, const Tensor& out) {
  if (is_half(x.dtype())) return run<float, 8>(context, x, out);
  with_float_type(x.dtype(), [&]<class T>(T) { run<T, 1>(context, x, out); });
}

}  // namespace blksprs::cuda

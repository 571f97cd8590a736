#include "cuda/attention/group_sums.hpp"

#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<Floats, int64_t, int, StridedLoop<2>, int64_t, Floats> kSum(
    "cuda/attention/group_sums.cuh", "attention_group_sums", [](int) {
      return joined({every({wide_floats(), {1}}), every({{DType::f32}, {8}})});
    });
const Listed kListed{&kSum};

}  // namespace

void sum_groups(const Context& context, const Tensor& x, const Tensor& out) {
  const int width = is_half(x.dtype()) ? 8 : 1;
  const auto group = static_cast<int>(x.size(1) / out.size(1));
  const Shape packs = concatenated(leading(out.shape(), 1), {out.size(3) / width});
  const Shape from{x.strides()[0], x.strides()[1] * group, x.strides()[2], width};
  const Shape to = concatenated(leading(out.strides(), 1), {width});
  launch(context, kSum(compute_type(x.dtype()), width), thread_per_item(packs.numel()),
         {context, x}, x.strides()[1], group, {packs, {from, to}}, packs.numel(), {context, out});
}

}  // namespace blksprs::cuda

#include <climits>

#include "core/tensor/copy.hpp"
#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/tile/aligned_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr int kCols = GeluArguments::kCols;
constexpr int kStep = GeluArguments::kStep;

constexpr Kernel<GeluArguments> kMultiply(
    "cuda/dense/matmul/hopper_gelu.cuh", "matmul_gelu_wgmma",
    [](int capability) {
      return capability == kHopper ? every({half_types(), {false, true}}) : Variants();
    },
    kTiled);
const Listed kListed{&kMultiply};

/// `before` and the f32 `bias` may be undefined.
void run(const Context& context, bool is_backward, const Tensor& input, const Tensor& weight,
         const Tensor& bias, const Tensor& before, const Tensor& out) {
  if (!is_backward) expect_tma_stores(before);
  expect_tma_stores(out);
  const int64_t col_tiles = ceil_div(out.size(1), kCols);
  const int64_t row_tiles = ceil_div(out.size(0), kGroupRows);
  const int64_t blocks_per_col =
      std::clamp<int64_t>(context.multiprocessors() / col_tiles, 1, row_tiles);
  launch(context, kMultiply(out.dtype(), is_backward),
         early({.blocks = col_tiles, .layers = static_cast<unsigned>(blocks_per_col)}),
         {tensor_map(context, input, {kGroupRows, kStep}),
          tensor_map(context, weight, {is_backward ? kStep : kCols, 64}),
          tensor_map(context, before.defined() ? before : out, {16, 64}),
          tensor_map(context, out, {16, 64}), context.use_if_defined<float>(bias), before.defined(),
          static_cast<uint32_t>(row_tiles), static_cast<int>(out.size(1)),
          static_cast<int>(ceil_div(input.size(1), kStep))});
}

}  // namespace

bool can_fuse_gelu(const Tensor& x, int64_t cols) {
  return is_half(x.dtype()) && x.size(1) <= GeluArguments::kMostSteps * kStep && cols % 8 == 0 &&
         std::max(x.size(0), cols) <= INT_MAX - kCols;
}

Activations gelu_of_product(const Context& context, const Tensor& x, const Tensor& weight,
                            const Tensor& bias, bool for_backward) {
  const Tensor after = context.allocate({x.size(0), weight.size(0)}, x.dtype());
  const Tensor before = for_backward ? allocate_like(after) : Tensor();
  run(context, false, readable(x), readable(weight),
      bias.defined() ? contiguous_as(bias, DType::f32) : bias, before, after);
  return {before, after};
}

Tensor product_times_gelu_slope(const Context& context, const Tensor& dy, const Tensor& weight,
                                const Tensor& before) {
  Tensor out = allocate_like(before);
  run(context, true, readable(dy), readable(weight), {}, readable(before), out);
  return out;
}

}  // namespace blksprs::cuda::hopper

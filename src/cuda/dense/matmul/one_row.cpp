#include "core/tensor/type_rules.hpp"
#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/aligned_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<OneRow<>> kMultiply("cuda/dense/matmul/one_row.cuh", "matmul_one_row", [](int) {
  return every({{DType::f16, DType::bf16}, {false, true}});
});
const Listed kListed{&kMultiply};

}  // namespace

bool is_one_row(const Tensor& a, const Tensor& b) {
  if (!is_half(a.dtype()) || a.dim() != 2 || a.size(0) > 1) return false;
  // Few and long rows of weights would leave most multiprocessors idle.
  const bool is_deep = a.size(1) > 16 * b.size(1) + 4096;
  return !is_deep && b.size(1) <= 1 << 26 && has_aligned_rows(a) &&
         has_aligned_rows(transposed_view(b, 0, 1));
}

void multiply_one_row(const Context& context, const Tensor& a, const Tensor& b,
                      const Epilogue& epilogue, const Tensor& out) {
  constexpr int kWarps = OneRow<>::kWarps;
  constexpr int kStretch = OneRow<>::kStretch;
  constexpr int kEnoughWarps = 8192;
  const auto depth = static_cast<int>(a.size(1));
  const auto cols = static_cast<int>(b.size(1));
  int parts = 1;
  while (parts < kWarps && cols * parts < kEnoughWarps && parts * kStretch < depth) parts *= 2;
  launch(context, kMultiply(a.dtype(), depth % kStretch != 0),
         early({ceil_div(cols * parts, kWarps), kWarps * kWarpSize}),
         {context.use(a),
          {context.use(b), b.strides()[1], cols, depth},
          log2_of(parts),
          {context, epilogue.bias},
          {context, epilogue.addend},
          {context, out}});
}

}  // namespace blksprs::cuda

#include "core/tensor/copy.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/transposed_copy.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::hopper {
namespace {

template <class Strips>
constexpr auto kName = Strips::kSparseResult ? "SparseResultStrips" : "SparseFactorStrips";

/// The last two arguments say whether the wide and the narrow side are turned.
template <class Strips>
Variants variants(int capability) {
  if (capability != kHopper) return {};
  // For small blocks, see `needs_turning`.
  return joined(
      {every({half_types(), {kName<Strips>}, {16, 32}, {!Strips::kSparseResult}, {false, true}}),
       every({half_types(), {kName<Strips>}, {64, 128}, {false, true}, {false, true}})});
}

template <class Strips>
constexpr Kernel<StripArguments<Strips>> kMultiply("cuda/sparse/matmul/hopper_strips.cuh",
                                                   "sparse_matmul_strips", variants<Strips>,
                                                   kTiled);
const Listed kListed{&kMultiply<SparseResultStrips>, &kMultiply<SparseFactorStrips>};

bool ends_up_turned(const SparseProduct& product) {
  return is_turned(wide_factor(product)) != needs_turning(product);
}

template <class Strips>
auto variant(const SparseProduct& product) {
  return kMultiply<Strips>(product.a.data.dtype(), kName<Strips>,
                           std::min(product.block_size, kMostNarrow), ends_up_turned(product),
                           is_turned(narrow_factor(product)));
}

/// A factor with adjacent columns: [outer, depth], or [depth, outer] if it is turned.
Tensor stored_form(const Factor& factor) {
  return is_turned(factor) && !factor.layout.defined() ? transposed_view(factor.data, 1, 2)
                                                       : factor.data;
}

template <class Strips>
void run(const Context& context, const SparseProduct& product, const Tensor& out) {
  Tensor wide = stored_form(wide_factor(product));
  if (needs_turning(product)) wide = transposed_copy(context, wide);
  const Factor& narrow = narrow_factor(product);
  const Strips strips(context, product);
  expect_tma_stores(out);
  const Tensor counter = task_counter(context);
  const StripBoxes boxes(Strips::kSparseResult, strips.narrow_side());
  const TileShape out_box = strips.turned_result ? TileShape{strips.narrow_side(), kGroupRows}
                                                 : TileShape{16, boxes.piece};
  const auto kernel = variant<Strips>(product);
  launch(context, kernel, persistent_grid(context, kernel, strips.most_strips),
         {tensor_map(context, wide,
                     factor_box(boxes.wide_outer, boxes.depth, ends_up_turned(product))),
          tensor_map(context, stored_form(narrow),
                     factor_box(boxes.piece, boxes.depth, is_turned(narrow))),
          tensor_map(context, out, out_box), strips, TaskQueue(context.use<uint32_t>(counter))});
}

}  // namespace

Variants strip_kernels(const SparseProduct& product) {
  if (product.out.defined()) return {variant<SparseResultStrips>(product)};
  return {variant<SparseFactorStrips>(product)};
}

void multiply_strips(const Context& context, const SparseProduct& product, const Tensor& out) {
  (product.out.defined() ? run<SparseResultStrips> : run<SparseFactorStrips>)(context, product,
                                                                              out);
}

}  // namespace blksprs::cuda::hopper

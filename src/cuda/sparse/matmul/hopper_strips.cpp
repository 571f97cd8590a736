#include <cmath>

#include "core/tensor/copy.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/strip_geometry.cuh"
#include "cuda/sparse/matmul/transposed_copy.hpp"
#include "cuda/sparse/matmul/ways.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

/// What a strip gets through if it has the GPU to itself.
constexpr double kStripDepthPerMicrosecond = 300;

template <class Strips>
constexpr auto kName = Strips::kSparseResult ? "SparseResultStrips" : "SparseFactorStrips";

/// The last two arguments say whether the wide and the narrow side are turned.
template <class Strips>
Variants strip_variants(int capability) {
  if (capability != kHopper) return {};
  // For small blocks, see `needs_turning`.
  return joined(
      {every({half_types(), {kName<Strips>}, {16, 32}, {!Strips::kSparseResult}, {false, true}}),
       every({half_types(), {kName<Strips>}, {64, 128}, {false, true}, {false, true}})});
}

template <class Strips>
constexpr Kernel<StripArguments<Strips>> kMultiply("cuda/sparse/matmul/hopper_strips.cuh",
                                                   "sparse_matmul_strips", strip_variants<Strips>,
                                                   kTiled);
const Listed kListed{&kMultiply<SparseResultStrips>, &kMultiply<SparseFactorStrips>};

/// Gathering small pieces along the adjacent axis would use a fraction of each cache line, so such
/// a factor is transposed first.
bool needs_turning(const SparseProduct& product) {
  return product.block_size < kStep && is_cut_along_lines(product);
}

bool ends_up_turned(const SparseProduct& product) {
  return is_turned(wide_factor(product)) != needs_turning(product);
}

template <class Strips>
auto strip_variant(const SparseProduct& product) {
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
void fill_strips(const Context& context, const SparseProduct& product, const Tensor& out) {
  Tensor wide = stored_form(wide_factor(product));
  if (needs_turning(product)) wide = transposed_copy(context, wide);
  const Factor& narrow = narrow_factor(product);
  const Strips strips(context, product);
  expect_tma_stores(out);
  const Tensor counter = task_counter(context);
  const StripBoxes boxes(Strips::kSparseResult, strips.narrow_side());
  const TileShape out_box = strips.turned_result ? TileShape{strips.narrow_side(), kGroupRows}
                                                 : TileShape{16, boxes.piece};
  const auto kernel = strip_variant<Strips>(product);
  launch(context, kernel, persistent_grid(context, kernel, strips.most_strips),
         {tensor_map(context, wide,
                     factor_box(boxes.wide_outer, boxes.depth, ends_up_turned(product))),
          tensor_map(context, stored_form(narrow),
                     factor_box(boxes.piece, boxes.depth, is_turned(narrow))),
          tensor_map(context, out, out_box), strips, TaskQueue(context.use<uint32_t>(counter))});
}

/// The kernel is bound by what L2 delivers, unless one strip is far longer than the others.
double strip_microseconds(const Context& context, const SparseProduct& product) {
  const int side = std::min(product.block_size, kMostNarrow);
  const auto wide = static_cast<double>(wide_extent_of(product));
  const auto narrows =
      static_cast<double>(product.batch_count *
                          ceil_div(product.a.layout.defined() ? product.rows : product.cols, side));
  double strips = narrows * std::ceil(wide / kStripWidth);
  double longest = 0;
  if (product.out.defined()) {
    const double gathered = narrows * wide * product.out.density();
    strips = gathered / kStripWidth + std::min(narrows, gathered / side) / 2;
  } else {
    longest = static_cast<double>(longest_row_of(narrow_factor(product)) * product.block_size);
  }
  const double bytes = std::max<double>(strips, context.multiprocessors()) * 2 *
                       (kStripWidth + side) * (mean_depth(product) + 1.5 * kStep);
  const double turned =
      needs_turning(product) ? 2 * static_cast<double>(bytes_of(wide_factor(product).data)) : 0;
  return std::max(bytes / kL2BytesPerMicrosecond, longest / kStripDepthPerMicrosecond) +
         turned / kMemoryBytesPerMicrosecond;
}

template <class Strips>
Way by_strips_of(double microseconds) {
  return {microseconds,
          [](const Context& context, const SparseProduct& product) {
            return with_aligned_matrices(context, product, fill_strips<Strips>);
          },
          [](const SparseProduct& product) { return Variants{strip_variant<Strips>(product)}; }};
}

}  // namespace

Way by_strips(const Context& context, const SparseProduct& product) {
  if (!is_half(product.a.data.dtype()) || !uses_hopper(context) ||
      !has_one_sparse_matrix(product) || product.a.data.numel() == 0 || product.b.data.numel() == 0)
    return {};
  const double microseconds = strip_microseconds(context, product);
  return product.out.defined() ? by_strips_of<SparseResultStrips>(microseconds)
                               : by_strips_of<SparseFactorStrips>(microseconds);
}

}  // namespace blksprs::cuda

#include <cmath>

#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/row_cuts.cuh"
#include "cuda/sparse/matmul/ways.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ProductView, RowCuts> kSquares(
    "cuda/sparse/matmul/squares.cuh", "sparse_matmul_squares",
    [](int) {
      const Choices turns{false, true};
      const Choices sides{16, 32, 64};
      const auto with = [&](auto... last) {
        return joined({every({half_types(), {16, 32, 64, 128}, turns, turns, {last}...}),
                       every({wide_floats(), sides, turns, turns, {last}...})});
      };
      return joined({with(), with("Digits::all", true),
                     every({{DType::f32}, sides, turns, turns, {"Digits::tf32"}}),
                     every({{DType::f32}, sides, turns, turns, {"Digits::tf32"}, {true}})});
    },
    kTiled);
const Listed kListed{&kSquares};

/// No cut leaves less depth than this, which would not pay for its launch.
constexpr int kLeastCutDepth = 1024;

int square_side(const SparseProduct& product) {
  return std::min(product.block_size, is_half(product.a.data.dtype()) ? 128 : 64);
}

auto square_variant(const SparseProduct& product, bool has_cuts = false) {
  const auto with = [&](auto... last) {
    return kSquares(product.a.data.dtype(), square_side(product), is_turned(product.a),
                    is_turned(product.b), last...);
  };
  if (has_cuts) return with(takes_tf32(product) ? "Digits::tf32" : "Digits::all", true);
  return takes_tf32(product) ? with("Digits::tf32") : with();
}

/// How many tiles keep the GPU busy.
int busy_squares(const Context& context, int side) {
  return context.multiprocessors() * 128 / side;
}

bool can_cut_rows(const SparseProduct& product) {
  if (!has_one_sparse_matrix(product) || product.out.defined()) return false;
  const int64_t matrices = matrix_count(narrow_factor(product));
  return product.depth > 2 * int64_t{kLeastCutDepth} &&
         (matrices == 1 || matrices == product.batch_count);
}

/// Without their memory.
RowCuts row_cuts_for(const Context& context, const SparseProduct& product) {
  if (!can_cut_rows(product)) return {};
  const Factor& sparse = narrow_factor(product);
  const int side = square_side(product);
  const int across = product.block_size / side;
  RowCuts cuts{
      .copies = static_cast<int>(product.batch_count / matrix_count(sparse)),
      .across = across,
      .wides = static_cast<int>(ceil_div(wide_extent_of(product), product.block_size)) * across};
  const int64_t longest = longest_row_of(sparse);
  const int64_t fair_share =
      sparse.layout.block_count() * cuts.tiles_per_row() / busy_squares(context, side);
  // With the root, adding up the sums takes no longer than making one.
  const auto length = std::max<int64_t>(
      {fair_share, kLeastCutDepth / product.block_size, std::lround(std::sqrt(longest))});
  if (longest <= 2 * length) return {};
  cuts.length = static_cast<int>(length);
  return cuts;
}

void fill_squares(const Context& context, const SparseProduct& product, const Tensor& c) {
  const ProductView view(context, product, c);
  const int side = square_side(product);
  RowCuts cuts = row_cuts_for(context, product);
  const auto kernel = square_variant(product, cuts.length > 0);
  Tensor sums;
  if (cuts.length > 0) {
    const int64_t slots =
        (narrow_factor(product).layout.block_count() - 1) / cuts.length * cuts.tiles_per_row();
    sums = context.allocate({slots, side, side}, compute_type(c.dtype()));
    cuts.sums = context.use(sums);
    cuts.is_first_launch = true;
    launch(context, kernel, {slots}, view, cuts);
    cuts.is_first_launch = false;
  }
  launch(context, kernel, {view.tile_count(side)}, view, cuts);
}

/// Against what L2 delivers. Large tiles, and wide types, are bound by mma.sync instead.
double square_slowdown(const SparseProduct& product) {
  const int side = square_side(product);
  const DType dtype = product.a.data.dtype();
  if (!is_half(dtype))
    return (dtype == DType::f32 ? 1.5 : 1) * (side == 64 && !takes_tf32(product) ? 1.5 : 1);
  if (side == 128) return 1.4;
  // A small piece along the adjacent axis uses a fraction of each cache line.
  return side < 64 && has_one_sparse_matrix(product) && is_cut_along_lines(product) ? 1.5 : 1;
}

}  // namespace

Way by_squares(const Context& context, const SparseProduct& product) {
  const int side = square_side(product);
  const double tiles = static_cast<double>(product.batch_count * ceil_div(product.rows, side)) *
                       static_cast<double>(ceil_div(product.cols, side)) * share_of(product.out);
  // Two sparse factors cost a search for the blocks that meet, even where few do.
  const double searched =
      product.a.layout.defined() && product.b.layout.defined()
          ? static_cast<double>(product.depth) * share_of(product.a.layout) / side
          : 0;
  const double bytes_each =
      2 * side * (mean_depth(product) + searched + side) * element_size(product.a.data.dtype());
  return {std::max<double>(tiles, busy_squares(context, side)) * bytes_each *
              square_slowdown(product) / kL2BytesPerMicrosecond,
          [](const Context& own, const SparseProduct& given) {
            return with_aligned_matrices(own, given, fill_squares);
          },
          [](const SparseProduct& given) { return Variants{square_variant(given)}; }};
}

}  // namespace blksprs::cuda

#include "core/kernels/dense/grouped.hpp"

#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/grouped/arguments.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/tile/aligned_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr std::array kForms{"GroupedForm::by_rows", "GroupedForm::by_rows_turned",
                            "GroupedForm::by_depth"};
std::vector<TemplateArgument> forms() { return {kForms[0], kForms[1], kForms[2]}; }

constexpr auto kFile = "cuda/dense/grouped/grouped.cuh";
constexpr Kernel<const int64_t*, int, int, GroupStart*, FaultChannel> kStarts(kFile,
                                                                              "grouped_starts");
constexpr Kernel<GroupedProduct<>> kTiles(
    kFile, "grouped_matmul_tiles",
    [](int) {
      return every({{DType::f64, DType::f32, DType::f16, DType::bf16}, forms()});
    },
    kTiled);
constexpr Kernel<WgmmaGroupedProduct<>> kWgmma(
    "cuda/dense/grouped/hopper.cuh", "grouped_matmul_wgmma",
    [](int capability) {
      return capability == kHopper ? every({half_types(), forms()}) : Variants();
    },
    kTiled);
const Listed kListed{&kStarts, &kTiles, &kWgmma};

/// A stack of matrices counts as its first.
IndexedRows<void> described(const Context& context, const GroupedRows& rows) {
  const Tensor& x = rows.matrix;
  const int64_t count = rows.index.defined() ? rows.count() : x.size(-2);
  return {{context.use(x), x.strides()[x.dim() - 2], static_cast<int>(count),
           static_cast<int>(x.size(-1))},
          context.use_if_defined<int32_t>(rows.index)};
}

/// Every tensor has aligned rows, but for the result.
void run(GroupedForm form, const GroupedRows& a, const GroupedRows& b, const Tensor& counts,
         const GroupedRows& result) {
  const Context context(counts.device());
  const auto groups = static_cast<int>(counts.numel());
  const Tensor starts = context.allocate({groups + 1}, DType::i64);
  launch(context, kStarts(), early({1, kWarpSize}), context.use<int64_t>(counts), groups,
         static_cast<int>(a.count()), context.use<GroupStart>(starts),
         per_device<IndexFaults>(context).channel(context));

  const Tensor c = writable(result.matrix);
  const bool is_by_depth = form == GroupedForm::by_depth;
  const bool on_wgmma = is_half(c.dtype()) && uses_hopper(context);
  const GroupedProduct<> product{
      described(context, a),
      described(context, b),
      described(context, {c, result.index}),
      (is_by_depth ? c : b.matrix).strides()[0],
      context.use<GroupStart>(starts),
      groups,
      static_cast<int>(ceil_div(c.size(-2), kGroupedTileRows)),
      static_cast<int>(ceil_div(c.size(-1), on_wgmma ? kWgmmaTileCols : kPlainTileCols))};
  const int64_t most_tiles =
      product.col_tiles * (is_by_depth ? int64_t{product.row_tiles} * groups
                                       : product.row_tiles + std::min<int64_t>(groups, a.count()));
  const char* name = kForms.at(static_cast<int>(form));
  if (on_wgmma) {
    const auto kernel = kWgmma(c.dtype(), name);
    const int b_rows = form == GroupedForm::by_rows_turned ? kWgmmaTileCols : kWgmmaTileDepth;
    launch(context, kernel, early(persistent_grid(context, kernel, most_tiles)),
           {tensor_map(context, a.matrix, {is_by_depth ? kWgmmaTileDepth : kGroupedTileRows, 64}),
            tensor_map(context, b.matrix, {b_rows, 64}), product});
  } else {
    launch(context, kTiles(c.dtype(), name), early({std::min<int64_t>(most_tiles, 1 << 30)}),
           product);
  }
  write_back(result.matrix, c);
}

GroupedRows with_aligned_rows(const GroupedRows& rows) {
  return {readable(rows.matrix), rows.index};
}

class Grouped : public GroupedKernels {
  Tensor multiply(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                  const Tensor& places) const override {
    Tensor y = allocate({x.count(), weights.size(2)}, weights.dtype(), weights.device());
    const bool is_turned = weights.strides()[1] == 1 && weights.strides()[2] != 1;
    run(is_turned ? GroupedForm::by_rows_turned : GroupedForm::by_rows, with_aligned_rows(x),
        {readable(is_turned ? transposed_view(weights, 1, 2) : weights)}, counts, {y, places});
    return y;
  }

  Tensor multiply_transposed(const GroupedRows& a, const GroupedRows& b,
                             const Tensor& counts) const override {
    Tensor all = allocate({counts.numel(), a.matrix.size(1), b.matrix.size(1)}, a.matrix.dtype(),
                          counts.device());
    run(GroupedForm::by_depth, with_aligned_rows(a), with_aligned_rows(b), counts, {all});
    return all;
  }
};

}  // namespace

const GroupedKernels& grouped_kernels() {
  static const Grouped kernels;
  return kernels;
}

}  // namespace blksprs::cuda

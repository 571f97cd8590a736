#include "cuda/sparse/indexing/within_rows.hpp"

#include "blksprs/runtime.hpp"
#include "cuda/dense/indexing/indexing.hpp"
#include "cuda/sparse/indexing/arguments.cuh"
#include "cuda/sparse/warp_row.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr int kMostPasses = 16;

Variants with_lookups(const Choices& elements) {
  return every({elements, {DType::i32, DType::i64}, {"ColumnTable", "FoldedColumnTable"}});
}

constexpr auto kFile = "cuda/sparse/indexing/within_rows.cuh";
using RowKernel = Kernel<LayoutView, LayoutView, const void*, const void*, void*>;
constexpr RowKernel kGather(kFile, "gather_within_rows",
                            [](int) { return with_lookups(element_words()); });
constexpr RowKernel kScatter(kFile, "scatter_within_rows", [](int) {
  return with_lookups({DType::f32, DType::f16, DType::bf16});
});
const Listed kListed{&kGather, &kScatter};

bool stays_within_rows(const Addressing& addressing) {
  const auto& from = impl_of(addressing.from);
  const auto& to = impl_of(addressing.to);
  return !addressing.batch_index.defined() && !addressing.row_index.defined() &&
         leading(from.shape, 1) == leading(to.shape, 1) && from.block_size == to.block_size &&
         from.block_size >= kWarpsPerBlock &&
         std::max(from.longest_row(), to.longest_row()) <= kMostBlockCols &&
         address_of(addressing.col_index.data<void>()) % Word::kMostBytes == 0;
}

int64_t most_entries_in_row(const Layout& layout) {
  return impl_of(layout).longest_row() * layout.block_size();
}

/// Gives values on `result`.
Tensor run(const RowKernel& kernel, TemplateArgument element, const Addressing& addressing,
           const Tensor& values, const Layout& result) {
  const Context context(values.device());
  Tensor out = context.allocate(values_shape(result), values.dtype());
  const char* table =
      impl_of(addressing.to).block_cols > kMostBlockCols ? "FoldedColumnTable" : "ColumnTable";
  launch(context, kernel(element, addressing.col_index.dtype(), table),
         warp_per_row(addressing.from), {context, addressing.from}, {context, addressing.to},
         context.use(addressing.col_index), context.use(values), context.use(out));
  return out;
}

}  // namespace

std::optional<Tensor> gather_within_rows(const Addressing& addressing, const Tensor& values) {
  if (!stays_within_rows(addressing)) return std::nullopt;
  return run(kGather, Word(values.dtype()).name(), addressing, values, addressing.from);
}

std::optional<Tensor> scatter_add_within_rows(const Addressing& addressing, const Tensor& values) {
  if (!stays_within_rows(addressing) ||
      most_entries_in_row(addressing.to) > kMostPasses * kWindow ||
      most_entries_in_row(addressing.from) > kMostTermsInF32 ||
      compute_type(values.dtype()) != DType::f32 ||
      address_of(values.data<void>()) % Word::kMostBytes != 0 || is_deterministic()) {
    return std::nullopt;
  }
  return run(kScatter, values.dtype(), addressing, values, addressing.to);
}

}  // namespace blksprs::cuda

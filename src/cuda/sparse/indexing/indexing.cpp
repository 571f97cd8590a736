#include "core/kernels/sparse/indexing.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/indexing/indexing.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/indexing/arguments.cuh"
#include "cuda/sparse/indexing/within_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/sparse/indexing/indexing.cuh";
constexpr Kernel<Addresses, int64_t, int64_t, int64_t*> kListBlocks(kFile, "sparse_list_blocks");
constexpr Kernel<Addresses, int64_t*> kListTargets(kFile, "sparse_list_targets");
constexpr Kernel<Addresses, long long*> kKeepLast(kFile, "sparse_keep_last");
constexpr Kernel<Addresses, const void*, void*> kGather(kFile, "sparse_gather", [](int) {
  return every({element_words(), {1, 4}});
});
const Listed kListed{&kListBlocks, &kListTargets, &kKeepLast, &kGather};

Addresses addresses_of(const Context& context, const Addressing& addressing) {
  return {{context, addressing.from},
          {context, addressing.to},
          values_shape(addressing.from).numel(),
          {context, addressing.batch_index},
          {context, addressing.row_index},
          {context, addressing.col_index},
          BatchOffsets(addressing.own_batch),
          addressing.batch_step,
          addressing.batch_extent};
}

bool come_in_fours(const Addresses& addresses) {
  return addresses.from.size() >= 4 && addresses.batch_index.is_aligned_for(4) &&
         addresses.row_index.is_aligned_for(4) && addresses.col_index.is_aligned_for(4);
}

/// Elements that name the same one differ only along the axes that have an index.
int64_t most_terms_of(const Addressing& addressing) {
  const auto& from = impl_of(addressing.from);
  return (addressing.batch_index.defined() ? from.batch_count : 1) *
         (addressing.row_index.defined() ? from.rows() : 1) *
         (addressing.col_index.defined() ? from.longest_row() * from.block_size : 1);
}

class SparseIndexing : public SparseIndexingKernels {
  Tensor named_blocks(const Addressing& addressing) const override {
    const Context context(device_of(addressing));
    Tensor numbers = context.allocate(values_shape(addressing.from), DType::i64);
    launch(context, kListBlocks(), thread_per_item(numbers.numel()),
           addresses_of(context, addressing), impl_of(addressing.to).block_rows,
           impl_of(addressing.to).block_cols, context.use<int64_t>(numbers));
    return numbers;
  }

  Tensor gather(const Addressing& addressing, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    if (auto gathered = gather_within_rows(addressing, values)) return *gathered;
    const Addresses addresses = addresses_of(context, addressing);
    Tensor out = context.allocate(values_shape(addressing.from), values.dtype());
    const int width = come_in_fours(addresses) ? 4 : 1;
    launch(context, kGather(Word(values.dtype()).name(), width),
           thread_per_item(out.numel() / width), addresses, context.use(values), context.use(out));
    return out;
  }

  Tensor scatter_add(const Addressing& addressing, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    if (auto sums = scatter_add_within_rows(addressing, values)) return *sums;
    const Addresses addresses = addresses_of(context, addressing);
    const Shape shape = values_shape(addressing.to);
    const Tensor targets = context.allocate({1, values.numel(), 1}, DType::i64);
    launch(context, kListTargets(), thread_per_item(values.numel()), addresses,
           context.use<int64_t>(targets));
    const Tensor sums = cuda::scatter_add(nullptr, reshaped(values, targets.shape()), targets,
                                          shape.numel(), most_terms_of(addressing));
    return reshaped(sums, shape);
  }

  Tensor last_sources(const Addressing& addressing) const override {
    const Context context(device_of(addressing));
    const Addresses addresses = addresses_of(context, addressing);
    Tensor sources = filled(values_shape(addressing.to), -1, DType::i64, context.device());
    launch(context, kKeepLast(), thread_per_item(addresses.count), addresses,
           context.use<long long>(sources));
    return sources;
  }
};

}  // namespace

const SparseIndexingKernels& sparse_indexing_kernels() {
  static const SparseIndexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

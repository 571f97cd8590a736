#include "cuda/sparse/tiny_blocks.hpp"

#include "core/layout/layout_impl.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/arguments.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/sparse/tiny_blocks.cuh";
constexpr Kernel<LayoutView, int64_t, int, RankedBits*> kRank(kFile, "rank_blocks");
constexpr Kernel<TinyBlocks, void*, u128, void*> kMove(kFile, "move_tiny_blocks", [](int) {
  return joined({every({element_words(), {1, 2, 4}, {false, true}}),
                 every({{"u128"}, {2, 4}, {false, true}})});
});
const Listed kListed{&kRank, &kMove};

Tensor ranks_of(const Context& context, const Layout& layout, int in_row) {
  const auto& impl = impl_of(layout);
  const auto make = [&] {
    const Tensor ranks = context.allocate({impl.batch_count * impl.block_rows, in_row}, DType::i64);
    launch(context, kRank(), thread_per_item(ranks.numel()), {context, layout}, ranks.numel(),
           in_row, context.use<RankedBits>(ranks));
    return CachedTensor{ranks};
  };
  // Each stream builds its own, as with the layout's other tables.
  return impl.ranks
      .get({context.device().index(), static_cast<int64_t>(context.stream_key())}, make)
      .tensor;
}

void move(const Context& context, const Layout& layout, const Tensor& values, u128 fill_bits,
          const Tensor& dense, bool to_dense) {
  if (dense.numel() == 0) return;
  const auto& impl = impl_of(layout);
  const int bytes = element_size(values.dtype());
  const Shape& strides = dense.strides();
  const Word word(values.dtype(),
                  (impl.block_size | impl.cols() | strides[0] | strides[1]) * bytes |
                      address_of(values.data<void>()) | address_of(dense.data<void>()));
  const int per_word = word.bytes / bytes;
  const int width = impl.block_size / per_word;
  const auto ranks_in_row = static_cast<int>(ceil_div(impl.block_cols, 32));
  const int64_t warps_in_row = ceil_div(
      impl.block_cols * width, kWarpSize * TinyBlocks::columns_for(word.bytes, impl.block_size));
  const int64_t warps = impl.batch_count * impl.block_rows * warps_in_row;
  const Tensor ranks = ranks_of(context, layout, ranks_in_row);
  launch(context, kMove(word.name(), impl.block_size, to_dense),
         early(thread_per_item(warps * kWarpSize)),
         {context.use<RankedBits>(ranks), ranks_in_row, log2_of(width), warps, warps_in_row,
          impl.block_rows, impl.rows(), impl.cols() / per_word, strides[0] / per_word,
          strides[1] / per_word},
         context.use(values), fill_bits, context.use(dense));
}

}  // namespace

bool has_tiny_blocks(const Layout& layout) {
  // The kernel counts columns and warps in 32 bits.
  return layout.block_size() <= TinyBlocks::kMostSize && impl_of(layout).cols() <= 1 << 30 &&
         layout.shape().numel() <= int64_t{1} << 35;
}

void tiny_blocks_to_dense(const Context& context, const Layout& layout, const Tensor& values,
                          u128 fill_bits, const Tensor& dense) {
  move(context, layout, values, fill_bits, dense, true);
}

void tiny_blocks_from_dense(const Context& context, const Layout& layout, const Tensor& dense,
                            const Tensor& values) {
  move(context, layout, values, {}, dense, false);
}

}  // namespace blksprs::cuda

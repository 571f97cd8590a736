#include "core/kernels/sparse/blocks.hpp"

#include <cstring>

#include "core/layout/layout_impl.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/arguments.cuh"
#include "cuda/sparse/tiny_blocks.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/sparse/blocks.cuh";
constexpr Kernel<WordLayout, int64_t, const void*, WordStrides, bool, void*> kTake(kFile,
                                                                                   "take_blocks",
                                                                                   any_word);
constexpr Kernel<WordLayout, int64_t, int64_t, const void*, u128, void*> kWriteDense(kFile,
                                                                                     "write_dense",
                                                                                     any_word);
constexpr Kernel<const int32_t*, int64_t, int, const void*, void*> kTranspose(
    kFile, "transpose_blocks", [](int) {
      return every({element_words(), {false, true}});
    });
constexpr Kernel<const Piece*, int64_t, int, int, int, const void*, void*> kCopy(kFile,
                                                                                 "copy_rectangles",
                                                                                 any_word);
constexpr Kernel<const Piece*, const int64_t*, int64_t, int, int, Floats, Floats> kSum(
    kFile, "sum_rectangles");
const Listed kListed{&kTake, &kWriteDense, &kTranspose, &kCopy, &kSum};

WordLayout in_words(const Context& context, const Layout& layout, int elements_per_word) {
  LayoutView view(context, layout);
  view.cols /= elements_per_word;
  return {view, view.log_size - log2_of(elements_per_word),
          std::min(view.log_size, WordLayout::kLogRowsPerThread)};
}

/// What must be a multiple of a word, for words to serve a layout.
uintptr_t alignment_of(const Layout& layout, const Tensor& x) {
  return (layout.block_size() | impl_of(layout).cols()) * element_size(x.dtype()) |
         address_of(x.data<void>());
}

/// A large source with one value for each row gets a word's worth of columns, so that it too moves
/// in whole words.
Tensor widened(const Tensor& source, const Layout& layout) {
  const int per_word = Word::kMostBytes / element_size(source.dtype());
  const bool pays = source.strides()[2] == 0 && values_shape(layout).numel() >= 1 << 20 &&
                    (layout.block_size() | source.size(2)) % per_word == 0 &&
                    source.size(0) * source.size(1) * per_word <= values_shape(layout).numel() / 4;
  return pays ? contiguous_of(slice_view(source, 2, 0, per_word)) : source;
}

Tensor take(const Tensor& given, const Layout& layout, bool from_values) {
  const Context context(given.device());
  Tensor values = context.allocate(values_shape(layout), given.dtype());
  if (!from_values && given.strides()[2] == 1 && has_tiny_blocks(layout) &&
      layout.density() >= 0.125) {
    tiny_blocks_from_dense(context, layout, given, values);
    return values;
  }
  const Tensor source = widened(given, layout);
  const Shape& strides = source.strides();
  const int bytes = element_size(source.dtype());
  const uintptr_t alignment =
      strides[2] == 1 ? alignment_of(layout, source) | (strides[0] | strides[1]) * bytes : 1;
  const Word word(source.dtype(), alignment);
  const int per_word = word.bytes / bytes;
  const WordLayout view = in_words(context, layout, per_word);
  const int64_t items = values.numel() / per_word >> view.log_strip;
  launch(context, kTake(word.name()), early(thread_per_item(items)), view, items,
         context.use(source), {strides[0] / per_word, strides[1] / per_word, given.strides()[2]},
         from_values, context.use(values));
  return values;
}

class Blocks : public BlockKernels {
  Tensor to_sparse(const Tensor& dense, const Layout& layout) const override {
    return take(dense, layout, false);
  }

  Tensor zero_padding(const Tensor& values, const Layout& layout) const override {
    return take(contiguous_of(values), layout, true);
  }

  Tensor to_dense(const Tensor& input, const Layout& layout, double fill) const override {
    const Context context(input.device());
    const auto& impl = impl_of(layout);
    const Tensor values = contiguous_of(input);
    Tensor dense = context.allocate({impl.batch_count, impl.rows(), impl.cols()}, values.dtype());
    const Word word(values.dtype(), alignment_of(layout, values));
    const int per_word = word.bytes / element_size(values.dtype());
    u128 fill_bits{};
    const Tensor fills = filled({Word::kMostBytes / element_size(values.dtype())}, fill,
                                values.dtype(), Device::cpu());
    std::memcpy(&fill_bits, fills.data<void>(), sizeof(fill_bits));
    if (has_tiny_blocks(layout)) {
      tiny_blocks_to_dense(context, layout, values, fill_bits, dense);
      return dense;
    }
    const WordLayout view = in_words(context, layout, per_word);
    const int64_t strips = ceil_div(view.rows, 1 << view.log_strip);
    const int64_t items = impl.batch_count * strips * view.cols;
    launch(context, kWriteDense(word.name()), early(thread_per_item(items)), view, items, strips,
           context.use(values), fill_bits, context.use(dense));
    return dense;
  }

  Tensor transpose(const Tensor& input, const Layout& layout) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = allocate_like(values);
    const LayoutView flipped(context, layout, true);
    launch(context, kTranspose(Word(values.dtype()).name(), flipped.log_size >= kLogTransposedSide),
           {ceil_div(values.numel(), kTransposedElements)}, flipped.positions, layout.block_count(),
           flipped.log_size, context.use(values), context.use(result));
    return result;
  }

  Tensor copy_pieces(const Tensor& input, const PieceTable& table) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = context.allocate(table.target_shape, values.dtype());
    if (!table.fills_target) fill(result, 0);
    const int64_t side = std::min(values.size(1), result.size(1));
    const int bytes = element_size(values.dtype());
    const uintptr_t alignment =
        (side | table.column_grain) * bytes | address_of(values.data<void>());
    const Word word(values.dtype(), alignment);
    const int log_word = log2_of(word.bytes / bytes);
    const int64_t pieces = table.pieces.numel() * sizeof(int64_t) / sizeof(Piece);
    const int64_t items = pieces * side * side >> log_word;
    launch(context, kCopy(word.name()), thread_per_item(items), context.use<Piece>(table.pieces),
           items, log_word, log2_of(values.size(1)), log2_of(result.size(1)), context.use(values),
           context.use(result));
    return result;
  }

  Tensor sum_pieces(const Tensor& input, const PieceTable& table) const override {
    const Context context(input.device());
    const Tensor values = contiguous_of(input);
    Tensor result = context.allocate(table.target_shape, values.dtype());
    launch(context, kSum(), thread_per_item(result.numel()), context.use<Piece>(table.pieces),
           context.use<int64_t>(table.offsets), result.numel(), log2_of(values.size(1)),
           log2_of(result.size(1)), {context, values}, {context, result});
    return result;
  }
};

}  // namespace

const BlockKernels& block_kernels() {
  static const Blocks kernels;
  return kernels;
}

}  // namespace blksprs::cuda

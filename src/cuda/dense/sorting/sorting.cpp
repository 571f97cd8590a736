// Picks the way to sort. Rows that are too long for a block are sorted many at once by key, and
// then stably by row.
#include "core/kernels/dense/sorting.hpp"

#include <bit>

#include "core/tensor/copy.hpp"
#include "cuda/dense/indexing/indexing.hpp"
#include "cuda/dense/sorting/block_sort.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/dense/sorting/scan.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

const char* key_type(DType dtype) { return compute_type(dtype) == DType::f32 ? "u32" : "u64"; }
Variants key_types(int) { return every({{"u32", "u64"}}); }

constexpr auto kFile = "cuda/dense/sorting/sorting.cuh";
constexpr Kernel<Values, int64_t, int, bool, int, int64_t*> kByCounting(kFile, "sort_by_counting",
                                                                        key_types);
constexpr Kernel<const void*, int64_t, int, bool, int, int, void*, int64_t*> kSelect(
    kFile, "select_first", [](int) {
      return joined({every({{DType::f32, DType::f16, DType::bf16}, {"u32"}}),
                     every({{DType::f64, DType::i32, DType::i64}, {"u64"}})});
    });
constexpr Kernel<Values, int64_t, bool, int, uint64_t*, int64_t*> kKeyByValue(kFile,
                                                                              "sort_key_by_value",
                                                                              key_types);
constexpr Kernel<int64_t, int64_t, int64_t*, int64_t*> kKeyByRow(kFile, "sort_key_by_row");
const Listed kListed{&kByCounting, &kSelect, &kKeyByValue, &kKeyByRow};

constexpr int kMostCounted = 128;

void sort_positions(const Context& context, const Tensor& x, bool descending,
                    const KeyedValues& scratch, const KeyedValues& sorted) {
  const int first_bit = first_key_bit(x.dtype());
  launch(context, kKeyByValue(key_type(x.dtype())), thread_per_item(x.numel()), {context, x},
         x.numel(), descending, first_bit, context.use<uint64_t>(scratch.keys),
         context.use<int64_t>(scratch.values));
  sort_by_key(context, scratch, 8 * element_size(compute_type(x.dtype())) - first_bit, sorted);
}

void argsort_at_once(const Context& context, const Tensor& x, bool descending,
                     const Tensor& order) {
  const int64_t count = x.numel();
  const auto room = [&] { return context.allocate({count}, DType::i64); };
  const bool is_whole = order.numel() == count;
  const KeyedValues result{room(), is_whole ? reshaped(order, {count}) : room()};
  const KeyedValues spare{room(), room()};
  if (x.size(0) == 1) {
    sort_positions(context, x, descending, spare, result);
  } else {
    sort_positions(context, x, descending, result, spare);
    launch(context, kKeyByRow(), thread_per_item(count), count, x.size(1),
           context.use<int64_t>(spare.keys), context.use<int64_t>(spare.values));
    sort_by_key(context, spare, bits_below(x.size(0)), result);
  }
  if (!is_whole)
    copy_into(order, slice_view(reshaped(result.values, x.shape()), 1, 0, order.size(1)));
}

/// A few elements of each row, among which its first `count` in the sort are, and their positions.
std::pair<Tensor, Tensor> candidates(const Context& context, const Tensor& x, bool descending,
                                     int64_t count) {
  constexpr int64_t kLongestPart = 1 << 30;
  const int64_t width = x.size(1);
  const int64_t wanted_parts = ceil_div(int64_t{2} * context.multiprocessors(), x.size(0));
  // Where the GPU is far from full, shorter parts and more threads only cut the wait.
  const bool has_room = x.numel() <= 1 << 20;
  const int64_t shortest_part = std::max<int64_t>(8 * count, has_room ? 4096 : 8192);
  const int64_t parts =
      std::max(std::min(wanted_parts, width / shortest_part), ceil_div(width, kLongestPart));
  const Shape shape{x.size(0), parts * count};
  const std::pair found{context.allocate(shape, x.dtype()), context.allocate(shape, DType::i64)};
  const auto threads = std::bit_floor(static_cast<unsigned>(
      std::clamp<int64_t>(width / parts / (has_room ? 4 : 16), kWarpSize, 1024)));
  launch(context, kSelect(x.dtype(), key_type(x.dtype())), early({x.size(0) * parts, threads}),
         context.use(x), width, static_cast<int>(parts), descending, first_key_bit(x.dtype()),
         static_cast<int>(count), context.use(found.first), context.use<int64_t>(found.second));
  return found;
}

class Sorting : public SortingKernels {
  Tensor argsort(const Tensor& input, bool descending, int64_t count) const override {
    const Context context(input.device());
    const Tensor x =
        contiguous_as(input, input.dtype() == DType::boolean ? DType::bf16 : input.dtype());
    const int64_t rows = x.size(0);
    const int64_t width = x.size(1);
    if (width > kMostCounted && 2 * count <= width && count < 1 << 28) {
      const auto [values, positions] = candidates(context, x, descending, count);
      const Tensor order = reshaped(argsort(values, descending, count), {rows, count, 1});
      return reshaped(gather(nullptr, reshaped(positions, {rows, positions.size(1), 1}), order),
                      {rows, count});
    }
    Tensor order = context.allocate({rows, count}, DType::i64);
    if (width <= kMostCounted) {
      launch(context, kByCounting(key_type(x.dtype())),
             early({ceil_div(rows, kBlockThreads / width)}), {context, x}, rows,
             static_cast<int>(width), descending, static_cast<int>(count),
             context.use<int64_t>(order));
      return order;
    }
    constexpr int64_t kMostAtOnce = 1 << 26;  // each takes 40 more bytes, unless a block holds it
    const int64_t step = ceil_div(kMostAtOnce, width);
    for (int64_t row = 0; row < rows; row += step) {
      const auto part = [&](const Tensor& all) {
        return slice_view(all, 0, row, std::min(step, rows - row));
      };
      (width <= kMostInBlock ? argsort_in_blocks : argsort_at_once)(context, part(x), descending,
                                                                    part(order));
    }
    return order;
  }

  Tensor cumsum(const Tensor& x, bool from_end) const override { return running_sums(x, from_end); }
};

}  // namespace

const SortingKernels& sorting_kernels() {
  static const Sorting kernels;
  return kernels;
}

}  // namespace blksprs::cuda

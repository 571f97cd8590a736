#include "cuda/dense/indexing/indexing.hpp"

#include <climits>

#include "core/kernels/dense/indexing.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/arguments.cuh"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/dense/tensor_list.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {

Indices::Indices(const Context& context, const char* op, const Tensor& index, const Shape& shape,
                 int64_t addressed_extent, const Shape& strides)
    : count(shape.numel()),
      extent(addressed_extent),
      listed_(shape[1]),
      inner_(shape[2]),
      by_listed_(std::clamp<int64_t>(listed_, 1, INT32_MAX)),
      by_inner_(std::clamp<int64_t>(inner_, 1, INT32_MAX)),
      op_(op),
      faults_(per_device<IndexFaults>(context).channel(context)),
      values_(context.use(index)),
      is_wide_(index.dtype() == DType::i64) {
  std::ranges::copy(strides, strides_.begin());
  std::ranges::copy(broadcast_strides(index.shape(), contiguous_strides(index.shape()), shape),
                    index_strides_.begin());
}

namespace {

constexpr auto kFile = "cuda/dense/indexing/indexing.cuh";
constexpr Kernel<Indices, const void*, void*> kGather(kFile, "gather_words", any_word);
constexpr Kernel<Indices, const void*, void*> kScatter(kFile, "scatter_words", any_word);
constexpr Kernel<int64_t, const int64_t*, const int64_t*, const void*, void*> kScatterLast(
    kFile, "scatter_last_words", any_word);
constexpr Kernel<Indices, Values, void*> kAdd(kFile, "scatter_atomically", each_compute_type);
constexpr Kernel<Indices, Floats, float4*> kAddFours(kFile, "scatter_fours");
constexpr Kernel<Indices, int64_t*, int64_t*> kKeyByTarget(kFile, "scatter_key_by_target");
constexpr Kernel<SortedRuns, bool> kSumRuns(kFile, "scatter_sum_runs", [](int) {
  return every({{DType::f64, DType::i64}, {1, 4}});
});
constexpr Kernel<const void*, int64_t, int, void*> kCount(kFile, "count_few", [](int) {
  return every({{DType::i32, DType::i64}});
});
constexpr Kernel<TensorList<JoinedItem>, int64_t> kJoin(kFile, "join_words", any_word);
const Listed kListed{&kGather,      &kScatter, &kScatterLast, &kAdd, &kAddFours,
                     &kKeyByTarget, &kSumRuns, &kCount,       &kJoin};

/// The moves between an addressed tensor and a contiguous `listed` one, in the widest words.
struct Moves {
  Moves(const Context& context, const char* op, const Tensor& addressed, const Tensor& listed,
        const Tensor& index)
      : held(contiguous_of(index)),
        word(addressed.dtype(), alignment_of(addressed, listed, index)),
        indices(context, op, held,
                {listed.size(0), listed.size(1), in_words(listed, listed.size(2))},
                addressed.size(1),
                {in_words(listed, addressed.strides()[0]), in_words(listed, addressed.strides()[1]),
                 addressed.strides()[2]}) {}

  static uintptr_t alignment_of(const Tensor& addressed, const Tensor& listed,
                                const Tensor& index) {
    const Shape& strides = addressed.strides();
    if (index.size(2) != 1 || strides[2] != 1) return 1;
    return address_of(addressed.data<void>()) | address_of(listed.data<void>()) |
           (strides[0] | strides[1] | listed.size(2)) * element_size(listed.dtype());
  }
  int64_t in_words(const Tensor& x, int64_t elements) const {
    return elements * element_size(x.dtype()) / word.bytes;
  }

  Tensor held;
  Word word;
  Indices indices;
};

/// Each target is below `bound`.
KeyedValues sorted_by_target(const Context& context, const Indices& indices, int64_t bound) {
  const KeyedValues targets{context.allocate({indices.count}, DType::i64),
                            context.allocate({indices.count}, DType::i64)};
  launch(context, kKeyByTarget(), thread_per_item(indices.count), indices,
         context.use<int64_t>(targets.keys), context.use<int64_t>(targets.values));
  return sorted_by_key(context, targets, bits_below(bound + 1));
}

// These add contiguous values to a contiguous `out`.

void add_in_order(const Context& context, const char* op, const Tensor& values, const Tensor& index,
                  const Tensor& out) {
  const int64_t width = index.size(2) == 1 ? values.size(2) : 1;
  const int64_t layers = index.size(0) == 1 ? values.size(0) : 1;
  const Shape rows{out.size(0) / layers, out.size(1), out.size(2) / width};
  const Indices indices(context, op, index, {rows[0], values.size(1), rows[2]}, rows[1],
                        contiguous_strides(rows));
  const KeyedValues targets = sorted_by_target(context, indices, rows.numel());
  const DType wide = is_floating(values.dtype()) ? DType::f64 : DType::i64;
  const Tensor spills =
      context.allocate({layers, ceil_div(indices.count, SortedRuns::kChunk), width}, wide);
  const SortedRuns runs{indices.count,
                        layers,
                        rows.numel(),
                        width,
                        context.use<int64_t>(targets.keys),
                        context.use<int64_t>(targets.values),
                        {context, values},
                        {context, out},
                        context.use(spills)};
  const int pack = width % 4 == 0 && runs.values.is_aligned_for(4) ? 4 : 1;
  if (spills.size(1) > 1)
    launch(context, kSumRuns(wide, pack), thread_per_item(spills.numel() / pack), runs, true);
  launch(context, kSumRuns(wide, pack), thread_per_item(values.numel() / pack), runs, false);
}

void add_atomically(const Context& context, const char* op, const Tensor& values,
                    const Tensor& index, const Tensor& out) {
  const bool has_fours = out.dtype() == DType::f32 && index.size(2) == 1 &&
                         values.size(2) % 4 == 0 && Floats(context, values).is_aligned_for(4);
  const Shape shape{values.size(0), values.size(1), values.size(2) / (has_fours ? 4 : 1)};
  const Indices indices(context, op, index, shape, out.size(1),
                        contiguous_strides({out.size(0), out.size(1), shape[2]}));
  const Grid grid = thread_per_item(indices.count);
  if (has_fours)
    return launch(context, kAddFours(), grid, indices, {context, values}, context.use<float4>(out));
  launch(context, kAdd(out.dtype()), grid, indices, {context, values}, context.use(out));
}

class Indexing : public IndexingKernels {
  Tensor gather(const char* op, const Tensor& x, const Tensor& index) const override {
    return cuda::gather(op, x, index);
  }

  Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index, int64_t extent,
                     const Tensor& base) const override {
    return cuda::scatter_add(op, values, index, extent, values.size(1), base);
  }

  void scatter(const char* op, const Tensor& target, const Tensor& input,
               const Tensor& index) const override {
    const Context context(target.device());
    const Tensor values = contiguous_of(input);
    const Moves moves(context, op, target, values, index);
    const Grid grid = thread_per_item(moves.indices.count);
    if (!is_deterministic())
      return launch(context, kScatter(moves.word.name()), grid, moves.indices, context.use(values),
                    context.use(target));
    int64_t span = 1;
    for (int axis = 0; axis < 3; ++axis) span += target.size(axis) * target.strides()[axis];
    const KeyedValues targets = sorted_by_target(context, moves.indices, span);
    launch(context, kScatterLast(moves.word.name()), grid, moves.indices.count,
           context.use<int64_t>(targets.keys), context.use<int64_t>(targets.values),
           context.use(values), context.use(target));
  }

  Tensor count(const Tensor& input, int64_t length) const override {
    if (length > kMostCountedInBlock) return IndexingKernels::count(input, length);
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    Tensor counts = context.allocate_zeros({length}, DType::i64);
    const int64_t blocks =
        std::min<int64_t>(ceil_div(x.numel(), kChunk), int64_t{8} * context.multiprocessors());
    launch(context, kCount(x.dtype()), {blocks}, context.use(x), x.numel(),
           static_cast<int>(length), context.use(counts));
    return counts;
  }

  /// Small pieces share a launch.
  void join(std::span<const Tensor> pieces, int axis, const Tensor& joined) const override {
    const Context context(joined.device());
    struct Shared {  // in bytes
      int64_t run;
      int64_t pitch;
      const void* source;
      void* target;
    };
    const AxisSplit whole = split_at(joined.shape(), axis);
    const int size = element_size(joined.dtype());
    std::vector<Shared> shared;
    uintptr_t alignment = whole.extent * whole.inner * size;
    for (int64_t begin = 0; const Tensor& piece : pieces) {
      const int64_t extent = piece.size(axis);
      const int64_t run = extent * whole.inner;
      const auto strides = reshaped_strides(piece.shape(), piece.strides(), {whole.outer, run});
      // A large piece is quicker alone, where it moves in packs at any alignment.
      const int64_t most = run * size < 4096 ? 1 << 30 : 1 << 20;
      if (piece.dtype() != joined.dtype() || piece.numel() > most || !strides ||
          (run > 1 && (*strides)[1] != 1) || (*strides)[0] > INT_MAX) {
        copy_into(slice_view(joined, axis, begin, extent), piece);
      } else if (piece.numel() > 0) {
        const Shared& own = shared.emplace_back(
            Shared{run * size, whole.outer > 1 ? (*strides)[0] * size : 0, context.use(piece),
                   context.use<std::byte>(joined) + begin * whole.inner * size});
        alignment |= own.run | own.pitch | address_of(own.source) | address_of(own.target);
      }
      begin += extent;
    }
    const Word word(joined.dtype(), alignment);
    std::vector<JoinedItem> items(shared.size());
    std::ranges::transform(shared, items.begin(), [&](const Shared& own) {
      return JoinedItem{whole.outer * own.run / word.bytes, own.run / word.bytes,
                        static_cast<int>(own.pitch / word.bytes), own.source, own.target};
    });
    in_lists(items, [&](const auto& list, const Grid& grid) {
      launch(context, kJoin(word.name()), early(grid), list,
             whole.extent * whole.inner * size / word.bytes);
    });
  }
};

}  // namespace

Tensor gather(const char* op, const Tensor& x, const Tensor& index, int64_t ignored) {
  const Context context(x.device());
  Tensor out = context.allocate({x.size(0), index.size(1), x.size(2)}, x.dtype());
  // One at a time, the elements of a transposed x come a sector each.
  const bool is_worth_copying =
      !x.is_contiguous() && x.strides()[2] > 1 && x.size(2) > 1 && 4 * out.numel() > x.numel();
  const Tensor source = is_worth_copying ? contiguous_of(x) : x;
  Moves moves(context, op, source, out, index);
  moves.indices.ignored = ignored;
  launch(context, kGather(moves.word.name()),
         thread_per_item(ceil_div(moves.indices.count, gathered_by_thread(moves.word.bytes))),
         moves.indices, context.use(source), context.use(out));
  return out;
}

Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index, int64_t extent,
                   int64_t most_terms, const Tensor& base) {
  const Context context(values.device());
  const DType dtype = values.dtype();
  const Shape shape{values.size(0), extent, values.size(2)};
  const bool is_long = compute_type(dtype) == DType::f32 && most_terms > kMostTermsInF32;
  const DType wide = is_long ? DType::f64 : compute_type(dtype);
  // Atomics on a wider type cost passes over all of the result, and sorting several over the
  // indices.
  const bool sorts = is_deterministic() ||
                     (wide != dtype &&
                      shape.numel() > std::max<int64_t>(32 * index.numel(),
                                                        index.numel() <= 4096 ? 1 << 22 : 1 << 24));
  const DType held = sorts ? dtype : wide;
  const Tensor out = base.defined() ? copy_of(base, held) : filled(shape, 0, held, values.device());
  if (values.numel() > 0)
    (sorts ? add_in_order : add_atomically)(context, op, contiguous_of(values),
                                            contiguous_of(index), out);
  return contiguous_as(out, dtype);
}

const IndexingKernels& indexing_kernels() {
  static const Indexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

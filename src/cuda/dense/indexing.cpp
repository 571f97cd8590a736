#include "core/kernels/dense/indexing.hpp"

#include "core/tensor/copy.hpp"
#include "cuda/dense/arguments.cuh"
#include "cuda/dense/scatter_add.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {

Indices::Indices(const Context& context, const char* op, const Tensor& index, const Shape& shape,
                 int64_t addressed_extent)
    : count(shape.numel()),
      extent(addressed_extent),
      inner_(shape[2]),
      op_(op),
      faults_(per_device<IndexFaults>(context).channel(context)),
      values_(context, index),
      loop_(shape, {broadcast_strides(index.shape(), contiguous_strides(index.shape()), shape),
                    Shape{extent * inner_, 0, 1}}) {}

namespace {

constexpr auto kFile = "cuda/dense/indexing.cuh";
Variants sum_types(int) { return every({compute_types()}); }
constexpr Kernel<Indices, const void*, void*> kGather(kFile, "gather_words", any_word);
constexpr Kernel<Indices, Values, void*> kScatter(kFile, "scatter_atomically", sum_types);
constexpr Kernel<Indices, Floats, float4*> kScatterFours(kFile, "scatter_fours");
constexpr Kernel<Indices, int64_t*, int64_t*> kKeyByTarget(kFile, "scatter_key_by_target");
constexpr Kernel<int64_t, const int64_t*, const int64_t*, Values, void*> kSumRuns(
    kFile, "scatter_sum_runs", sum_types);
const Listed kListed{&kGather, &kScatter, &kScatterFours, &kKeyByTarget, &kSumRuns};

void scatter_in_order(const Context& context, const Indices& indices, Values values,
                      const Tensor& out) {
  const Grid grid = thread_per_item(indices.count);
  KeyedValues targets{context.allocate({indices.count}, DType::i64),
                      context.allocate({indices.count}, DType::i64)};
  launch(context, kKeyByTarget(), grid, indices, context.use<int64_t>(targets.keys),
         context.use<int64_t>(targets.values));
  targets = sorted_by_key(context, targets, bits_below(out.numel() + 1));
  launch(context, kSumRuns(out.dtype()), grid, indices.count, context.use<int64_t>(targets.keys),
         context.use<int64_t>(targets.values), values, context.use(out));
}

class Indexing : public IndexingKernels {
  Tensor gather(const char* op, const Tensor& x, const Tensor& index) const override {
    const Context context(x.device());
    const std::array held{contiguous_of(x), contiguous_of(index)};
    Tensor out = context.allocate({x.size(0), index.size(1), x.size(2)}, x.dtype());
    const int64_t row_bytes = x.size(2) * element_size(x.dtype());
    const uintptr_t alignment =
        index.size(2) == 1 ? address_of(held[0].data<void>()) | row_bytes : 1;
    const Word word(x.dtype(), alignment);
    const Shape words{out.size(0), out.size(1), row_bytes / word.bytes};
    launch(context, kGather(word.name()), thread_per_item(words.numel()),
           {context, op, held[1], words, x.size(1)}, context.use(held[0]), context.use(out));
    return out;
  }

  Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index,
                     int64_t extent) const override {
    return cuda::scatter_add(op, values, index, extent, values.size(1));
  }
};

}  // namespace

Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index, int64_t extent,
                   int64_t most_terms) {
  const Context context(values.device());
  const std::array held{contiguous_of(values), contiguous_of(index)};
  const DType result_type = compute_type(values.dtype());
  const bool is_long = result_type == DType::f32 && most_terms > kMostTermsInF32;
  Tensor out = filled({values.size(0), extent, values.size(2)}, 0,
                      is_long ? DType::f64 : result_type, values.device());
  if (!is_deterministic() && out.dtype() == DType::f32 && index.size(2) == 1 &&
      values.size(2) % 4 == 0 && Floats(context, held[0]).is_aligned_for(4)) {
    const Shape fours{values.size(0), values.size(1), values.size(2) / 4};
    launch(context, kScatterFours(), thread_per_item(fours.numel()),
           {context, op, held[1], fours, extent}, {context, held[0]}, context.use<float4>(out));
    return out;
  }
  const Indices indices(context, op, held[1], values.shape(), extent);
  if (is_deterministic()) {
    scatter_in_order(context, indices, {context, held[0]}, out);
  } else {
    launch(context, kScatter(out.dtype()), thread_per_item(indices.count), indices,
           {context, held[0]}, context.use(out));
  }
  return contiguous_as(out, result_type);
}

const IndexingKernels& indexing_kernels() {
  static const Indexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

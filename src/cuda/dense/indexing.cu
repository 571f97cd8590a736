// gather:       out[o, n, i] = x[o, index[o, n, i], i]
// scatter_add:  out[o, index[o, n, i], i] += values[o, n, i]
//
// Tiling: a thread for each (o, n, i), or for a run of i that share their index, which scatters
// with an atomic. In deterministic mode the positions are sorted by their target instead, and the
// first of each run adds the run up in order.
#include "core/kernels/dense/indexing.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/scatter_add.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"
#include "cuda/tile/words.cuh"

namespace blksprs::cuda {
namespace {

/// Where each (o, n, i) points. It reports the indices that are out of range.
class Indices {
 public:
  /// `index` is contiguous.
  Indices(const Context& context, const char* op, const Tensor& index, const Shape& shape,
          int64_t addressed_extent)
      : count(shape.numel()),
        extent(addressed_extent),
        inner_(shape[2]),
        op_(op),
        faults_(per_device<IndexFaults>(context).channel(context)),
        values_(context, index),
        loop_(shape, {broadcast_strides(index.shape(), contiguous_strides(index.shape()), shape),
                      Shape{extent * inner_, 0, 1}}) {}

  /// The offset in [outer, extent, inner], or -1.
  __device__ int64_t operator()(int64_t position) const {
    const auto offsets = count <= UINT_MAX ? loop_.offsets(static_cast<uint32_t>(position))
                                           : loop_.offsets(position);
    const auto index = values_.get<int64_t>(offsets[0]);
    if (index >= 0 && index < extent) return offsets[1] + index * inner_;
    if (op_ != nullptr) report(faults_, {op_, index, offsets[0], extent});
    return -1;
  }

  int64_t count;
  int64_t extent;

 private:
  int64_t inner_;
  const char* op_;
  FaultChannel faults_;
  Values values_;
  StridedLoop<2> loop_;
};

template <class Word>
__global__ void gather_words(const __grid_constant__ Indices indices, const Word* x, Word* out) {
  const int64_t position = item_index();
  if (position >= indices.count) return;
  const int64_t offset = indices(position);
  out[position] = offset < 0 ? Word{} : x[offset];
}

template <class T>
__global__ void scatter_atomically(const __grid_constant__ Indices indices, Values values, T* out) {
  using Atomic = std::conditional_t<std::is_integral_v<T>, unsigned long long, T>;
  const int64_t position = item_index();
  const int64_t offset = position < indices.count ? indices(position) : -1;
  if (offset >= 0)
    atomicAdd(reinterpret_cast<Atomic*>(out + offset),
              static_cast<Atomic>(values.get<T>(position)));
}

__global__ void scatter_fours(const __grid_constant__ Indices indices, Floats values, float4* out) {
  const int64_t position = item_index();
  const int64_t offset = position < indices.count ? indices(position) : -1;
  if (offset < 0) return;
  const auto four = values.load<float, 4>(4 * position);
  tile::atomic_add(out + offset, {four[0], four[1], four[2], four[3]});
}

/// A key is the target's offset plus 1, so that 0 stands for none.
__global__ void key_by_target(const __grid_constant__ Indices indices, int64_t* keys,
                              int64_t* positions) {
  const int64_t position = item_index();
  if (position >= indices.count) return;
  keys[position] = indices(position) + 1;
  positions[position] = position;
}

template <class T>
__global__ void sum_runs(int64_t count, const int64_t* keys, const int64_t* positions,
                         Values values, T* out) {
  const int64_t first = item_index();
  if (first >= count || keys[first] == (first == 0 ? 0 : keys[first - 1])) return;
  T total = 0;
  for (int64_t n = first; n < count && keys[n] == keys[first]; ++n)
    total += values.get<T>(positions[n]);
  out[keys[first] - 1] = total;
}

template <class T>
void scatter_in_order(const Context& context, const Indices& indices, Values values,
                      const Tensor& out) {
  const Grid grid = thread_per_item(indices.count);
  KeyedValues targets{context.allocate({indices.count}, DType::i64),
                      context.allocate({indices.count}, DType::i64)};
  launch(context, key_by_target, grid, indices, context.use<int64_t>(targets.keys),
         context.use<int64_t>(targets.values));
  targets = sorted_by_key(context, targets, bits_below(out.numel() + 1));
  launch(context, sum_runs<T>, grid, indices.count, context.use<int64_t>(targets.keys),
         context.use<int64_t>(targets.values), values, context.use<T>(out));
}

class Indexing : public IndexingKernels {
  Tensor gather(const char* op, const Tensor& x, const Tensor& index) const override {
    const Context context(x.device());
    const Tensor held[] = {contiguous_of(x), contiguous_of(index)};
    Tensor out = context.allocate({x.size(0), index.size(1), x.size(2)}, x.dtype());
    const int64_t row_bytes = x.size(2) * element_size(x.dtype());
    const uintptr_t alignment =
        index.size(2) == 1 ? address_of(held[0].data<void>()) | row_bytes : 1;
    with_word_type(x.dtype(), alignment, [&]<class Word>(Word) {
      const Shape words{out.size(0), out.size(1), row_bytes / sizeof(Word)};
      launch(context, gather_words<Word>, thread_per_item(words.numel()),
             {context, op, held[1], words, x.size(1)}, context.use<Word>(held[0]),
             context.use<Word>(out));
    });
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
  const Tensor held[] = {contiguous_of(values), contiguous_of(index)};
  const DType result_type = compute_type(values.dtype());
  const bool is_long = result_type == DType::f32 && most_terms > kMostTermsInF32;
  Tensor out = filled({values.size(0), extent, values.size(2)}, 0,
                      is_long ? DType::f64 : result_type, values.device());
  if (!is_deterministic() && out.dtype() == DType::f32 && index.size(2) == 1 &&
      values.size(2) % 4 == 0 && Floats(context, held[0]).is_aligned_for(4)) {
    const Shape fours{values.size(0), values.size(1), values.size(2) / 4};
    launch(context, scatter_fours, thread_per_item(fours.numel()),
           {context, op, held[1], fours, extent}, {context, held[0]}, context.use<float4>(out));
    return out;
  }
  const Indices indices(context, op, held[1], values.shape(), extent);
  with_compute_type(out.dtype(), [&]<class T>(T) {
    if (is_deterministic()) return scatter_in_order<T>(context, indices, {context, held[0]}, out);
    launch(context, scatter_atomically<T>, thread_per_item(indices.count), indices,
           {context, held[0]}, context.use<T>(out));
  });
  return contiguous_as(out, result_type);
}

const IndexingKernels& indexing_kernels() {
  static const Indexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

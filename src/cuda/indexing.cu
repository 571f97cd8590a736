// gather:       out[o, n, i] = x[o, index[o, n, i], i]
// scatter_add:  out[o, index[o, n, i], i] += values[o, n, i]
//
// Tiling: a thread for each (o, n, i), which scatters with an atomic. In deterministic mode a
// thread takes all n of one (o, i) in order instead.
#include "core/copy.hpp"
#include "core/kernels/indexing.hpp"
#include "cuda/index_faults.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/values.cuh"
#include "cuda/words.cuh"

namespace blksprs::cuda {
namespace {

/// Where each (o, n, i) points.
class Indices {
 public:
  struct Target {
    int64_t index;
    int64_t index_position;
    /// In [outer, extent, inner]; negative if the index is out of range.
    int64_t offset;
  };

  /// `index` is contiguous.
  Indices(const Context& context, const Tensor& index, const Shape& shape, int64_t addressed_extent)
      : count(shape.numel()),
        extent(addressed_extent),
        inner_(shape[2]),
        values_(context, index),
        loop_(shape, {broadcast_strides(index.shape(), contiguous_strides(index.shape()), shape),
                      Shape{extent * inner_, 0, 1}}) {}

  __device__ Target operator()(int64_t position) const {
    const auto offsets = count <= UINT_MAX ? loop_.offsets(static_cast<uint32_t>(position))
                                           : loop_.offsets(position);
    const auto index = values_.get<int64_t>(offsets[0]);
    return {index, offsets[0], index >= 0 && index < extent ? offsets[1] + index * inner_ : -1};
  }

  int64_t count;
  int64_t extent;

 private:
  int64_t inner_;
  Values values_;
  StridedLoop<2> loop_;
};

template <class Word>
__global__ void gather_words(const __grid_constant__ Indices indices, const Word* x, Word* out,
                             const char* op, FaultChannel faults) {
  const int64_t position = item_index();
  if (position >= indices.count) return;
  const auto [index, index_position, offset] = indices(position);
  if (offset < 0) report(faults, {op, index, index_position, indices.extent});
  out[position] = offset < 0 ? 0 : x[offset];
}

/// A thread adds `run` values that lie `step` apart.
template <class T>
__global__ void scatter_runs(const __grid_constant__ Indices indices, Floats values, int64_t run,
                             int64_t step, T* out) {
  const int64_t item = item_index();
  if (item * run >= indices.count) return;
  int64_t position = run == 1 ? item : item / step * step * run + item % step;
  for (int64_t n = 0; n < run; ++n, position += step) {
    const int64_t offset = indices(position).offset;
    if (offset >= 0) atomicAdd(out + offset, values.get<T>(position));
  }
}

class Indexing : public IndexingKernels {
  Tensor gather(const char* op, const Tensor& x, const Tensor& index) const override {
    const Context context(x.device());
    const Tensor held[] = {contiguous_of(x), contiguous_of(index)};
    Tensor out = context.allocate({x.size(0), index.size(1), x.size(2)}, x.dtype());
    with_word_type(x.dtype(), [&]<class Word>(Word) {
      launch(context, gather_words<Word>, thread_per_item(out.numel()),
             {context, held[1], out.shape(), x.size(1)}, context.use<Word>(held[0]),
             context.use<Word>(out), op, per_device<IndexFaults>(context).channel(context));
    });
    return out;
  }

  Tensor scatter_add(const Tensor& values, const Tensor& index, int64_t extent) const override {
    const Context context(values.device());
    const Tensor held[] = {contiguous_of(values), contiguous_of(index)};
    Tensor out = filled({values.size(0), extent, values.size(2)}, 0, compute_type(values.dtype()),
                        values.device());
    const int64_t run = is_deterministic() ? std::max<int64_t>(values.size(1), 1) : 1;
    with_float_type(values.dtype(), [&]<class T>(T) {
      launch(context, scatter_runs<T>, thread_per_item(values.numel() / run),
             {context, held[1], values.shape(), extent}, {context, held[0]}, run, values.size(2),
             context.use<T>(out));
    });
    return out;
  }
};

}  // namespace

const IndexingKernels& indexing_kernels() {
  static const Indexing kernels;
  return kernels;
}

}  // namespace blksprs::cuda

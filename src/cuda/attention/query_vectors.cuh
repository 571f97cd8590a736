// What the tensor-core backward kernels read for each query.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/scores/score_tile.cuh"

namespace blksprs::cuda {

/// Two numbers for each query. Heads are padded to whole tiles.
struct QueryVectors {
  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * queries + query;
  }

  int queries;
  /// See `backward_shift`.
  float* shifts;
  /// rowsum(dO ∘ O) - dL.
  float* deltas;
};

/// Room for the vectors, with each head padded to a multiple of `padding` queries.
class VectorMemory {
 public:
  /// Where they come from, and where they go.
  struct View : QueryVectors {
    struct Entry {
      float shift;
      float delta;
    };

    /// `dot` is rowsum(dO ∘ O). The query may lie in the padding, or beyond it.
    __device__ Entry entry(uint32_t head, int query, float dot) const {
      const bool is_real = query < real_queries;
      const int64_t row = int64_t{head} * real_queries + query;
      return {backward_shift(is_real ? log_sum_exp[row] : -INFINITY),
              is_real && dlog_sum_exp != nullptr ? dot - dlog_sum_exp[row] : dot};
    }

    __device__ void write(uint32_t head, int query, Entry entry) const {
      shifts[index(head, query)] = entry.shift;
      deltas[index(head, query)] = entry.delta;
    }

    int real_queries;
    const float* log_sum_exp;
    const float* dlog_sum_exp;  ///< may be null
  };

  VectorMemory(const Context& context, const AttentionOutputs& results,
               const AttentionOutputs& incoming, int padding) {
    const Tensor& dout = incoming.out;
    const int64_t queries = round_up(dout.size(2), padding);
    const int64_t rows = dout.size(0) * dout.size(1) * queries;
    memory_ = context.allocate({2, rows}, DType::f32);
    float* const floats = context.use<float>(memory_);
    view_ = {{static_cast<int>(queries), floats, floats + rows},
             static_cast<int>(dout.size(2)),
             context.use<float>(results.log_sum_exp),
             context.use_if_defined<float>(incoming.log_sum_exp)};
  }

  const View& view() const { return view_; }

 private:
  Tensor memory_;
  View view_;
};

}  // namespace blksprs::cuda

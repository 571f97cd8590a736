// Paging as kernels see it.
#pragma once

#include "cuda/runtime/index_faults.cuh"
#include "cuda/tile/divisor.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs {
struct Paging;
}

namespace blksprs::cuda {

class PageTable {
 public:
  /// For pools of `rows` tokens, of which each sequence has `heads` heads.
  PageTable(const Context& context, const Paging& paging, int64_t rows, int64_t heads);

  __device__ explicit operator bool() const { return table_ != nullptr; }

  /// `head` is counted over the batch.
  __device__ int length(uint32_t head) const { return lengths_[head / heads_]; }

  /// A token's row in the pool, or -1 if it is absent. Without paging it is the token itself.
  __device__ int row_of(uint32_t head, int token) const {
    if (table_ == nullptr) return token;
    const uint32_t entry = token / page_size_;
    if (token < 0 || entry >= entries_) return -1;
    const int64_t position = int64_t{head / heads_} * entries_ + entry;
    const int page = table_[position];
    if (token >= length(head) || page < 0) return -1;
    if (page < pages_) return page * page_size_.value() + token % page_size_;
    report(faults_, {IndexFault::kIndex, page, position, pages_, op_});
    return -1;
  }

 private:
  const int32_t* table_ = nullptr;
  const int32_t* lengths_ = nullptr;
  uint32_t entries_ = 0;
  int pages_ = 0;
  Divisor page_size_;
  Divisor heads_;
  FaultChannel faults_{};
  const char* op_ = nullptr;
};

/// The keys or the values of a call of `write_pages`.
struct PageWrite {
  Floats pool;
  Floats tokens;
  std::array<int64_t, 3> pool_strides;
  std::array<int64_t, 4> token_strides;
  int64_t width;
};

}  // namespace blksprs::cuda

// Where the tokens of KeyPages lie, and how they get there.
#pragma once

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/intervals.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs::cpu {

/// The pages of one sequence, in a pool of `rows` tokens.
class SequencePages {
 public:
  SequencePages(const Paging& paging, int64_t sequence, int64_t rows) {
    if (!paging.defined()) return;
    size_ = paging.page_size;
    pages_ = rows / size_;
    first_entry_ = sequence * paging.table.size(1);
    table_ = paging.table.data<int32_t>() + first_entry_;
    end_ =
        std::min<int64_t>(paging.lengths.data<int32_t>()[sequence], paging.table.size(1) * size_);
  }

  /// A token's row in the pool, or -1 if it is absent. Without paging it is the token itself.
  int64_t row_of(int64_t token) const {
    if (table_ == nullptr) return token;
    const int64_t page = token >= 0 && token < end_ ? table_[token / size_] : -1;
    if (page >= pages_) fail_index(kPagesOp, page, first_entry_ + token / size_, pages_);
    return page < 0 ? -1 : page * size_ + token % size_;
  }

  Intervals present_among(const Intervals& tokens) const {
    Intervals present;
    for (const Interval& run : tokens) {
      const int64_t end = std::min(run.end, end_);
      for (int64_t first = run.begin, next = 0; first < end; first = next) {
        next = std::min(round_up(first + 1, size_), end);
        if (row_of(first) >= 0) append(present, first, next);
      }
    }
    return present;
  }

 private:
  int64_t size_ = 1;
  int64_t pages_ = 0;
  int64_t first_entry_ = 0;
  const int32_t* table_ = nullptr;
  int64_t end_ = 0;
};

inline void write_tokens(const Paging& paging, const Tensor& pool, const Tensor& tokens) {
  const int64_t count = tokens.size(2);
  std::vector<int64_t> rows;  // all are checked before any is written
  for (int64_t sequence = 0; sequence < tokens.size(0); ++sequence) {
    const SequencePages pages(paging, sequence, pool.size(1));
    const int64_t first = paging.lengths.data<int32_t>()[sequence] - count;
    for (int64_t n = 0; n < count; ++n) rows.push_back(pages.row_of(first + n));
  }
  for (int64_t n = 0; n < std::ssize(rows); ++n) {
    if (rows[n] < 0) continue;
    const Tensor own = slice_view(slice_view(tokens, 0, n / count, 1), 2, n % count, 1);
    copy_into(slice_view(pool, 1, rows[n], 1), reshaped(own, {pool.size(0), 1, pool.size(2)}));
  }
}

}  // namespace blksprs::cpu

#pragma once

#include <cstdint>

#include "blksprs/ops/attention.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup attention_ops
/// @{

/// The keys and values of a batch of sequences, which lie in *pages* of a common pool. A page holds
/// a fixed number of neighbouring tokens of one sequence. This is a cheap handle to four tensors,
/// and every op reads what they hold at that time. `nn::PagedCache` manages them for you.
class KeyPages {
 public:
  /// `keys` is [kv heads, pages, page size, d], and `values` is [kv heads, pages, page size, dv].
  /// Token j of sequence b lies in the page `table[b][j / page size]`. It is *absent* if there is
  /// no such entry, if that is negative, or if j is not below `lengths[b]`. The table and the
  /// lengths are i32. A page beyond the pool is a bad index.
  explicit KeyPages(Tensor keys, Tensor values, Tensor table, Tensor lengths);

  /// The pool of keys.
  const Tensor& keys() const { return keys_; }
  /// The pool of values.
  const Tensor& values() const { return values_; }
  /// Each sequence's pages, [batch, entries].
  const Tensor& table() const { return table_; }
  /// Each sequence's number of tokens, [batch], including those of the present step.
  const Tensor& lengths() const { return lengths_; }

  /// Stores k and v, [batch, kv heads, count, size], as the last `count` tokens of each sequence.
  /// Absent tokens are dropped. As an in-place op, it is never recorded for backward.
  void write(const Tensor& k, const Tensor& v) const;
  /// Copies out each sequence's first `count` keys, [batch, kv heads, count, d], with zeros for
  /// absent ones.
  Tensor gather_keys(int64_t count) const;
  /// The same for the values.
  Tensor gather_values(int64_t count) const;

 private:
  Tensor keys_;
  Tensor values_;
  Tensor table_;
  Tensor lengths_;
};

/// Computes attention over keys and values in pages. q is [batch, heads, queries, d], and holds
/// each sequence's last tokens; a score's `position` and ALiBi count from there. The pattern, such
/// as one from `last_queries_at(queries, pages.lengths())`, may have any number of keys. Absent
/// ones are hidden.
Tensor attention(const Tensor& q, const KeyPages& pages, const Pattern& pattern,
                 const AttentionOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop

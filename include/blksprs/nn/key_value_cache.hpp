#pragma once

#include <cstdint>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// One attention layer's keys and values so far, for decoding. It can be moved, and not copied.
class KeyValueCache {
 public:
  /// Room for `capacity` positions is taken with the first ones, and doubles when it runs out.
  KeyValueCache() = default;
  explicit KeyValueCache(int64_t capacity);
  KeyValueCache(KeyValueCache&& other) noexcept;
  KeyValueCache& operator=(KeyValueCache&& other) noexcept;

  /// Adds k [batch..., kv heads, positions, d] and v [batch..., kv heads, positions, dv]. As an
  /// in-place op it is never recorded, so decode under NoGrad.
  void append(const Tensor& k, const Tensor& v);
  /// Keeps the first `length` positions. After `truncate(0)`, shapes and types may change.
  void truncate(int64_t length);

  /// The number of positions held.
  int64_t length() const { return length_; }
  /// Views of all positions; undefined while the cache has none.
  Tensor keys() const;
  Tensor values() const;

 private:
  int64_t capacity_ = 0;
  int64_t length_ = 0;
  Tensor keys_;
  Tensor values_;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop

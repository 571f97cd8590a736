#pragma once

#include <cstdint>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// Keeps the keys and values that one attention layer has computed so far, for decoding. It can be
/// moved, but not copied.
class KeyValueCache {
 public:
  /// Makes an empty cache, which grows as needed.
  KeyValueCache() = default;
  /// Makes an empty cache that takes room for `capacity` positions when the first ones arrive. The
  /// room doubles whenever it runs out.
  explicit KeyValueCache(int64_t capacity);
  /// Takes the positions of `other`, and leaves it empty.
  KeyValueCache(KeyValueCache&& other) noexcept;
  /// Replaces the positions with those of `other`, and leaves it empty.
  KeyValueCache& operator=(KeyValueCache&& other) noexcept;

  /// Adds k, [batch..., kv heads, positions, d], and v, [batch..., kv heads, positions, dv]. As an
  /// in-place op it is never recorded for backward, so decode under NoGrad.
  void append(const Tensor& k, const Tensor& v);
  /// Keeps the first `length` positions. After `truncate(0)`, shapes and types may change.
  void truncate(int64_t length);

  /// The number of positions held.
  int64_t length() const { return length_; }
  /// A view of all keys so far. It is undefined while the cache is empty.
  Tensor keys() const;
  /// A view of all values so far. It is undefined while the cache is empty.
  Tensor values() const;

 private:
  int64_t capacity_ = 0;
  int64_t length_ = 0;
  Tensor keys_;
  Tensor values_;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop

#include "blksprs/nn/key_value_cache.hpp"

#include <algorithm>
#include <utility>

#include "core/runtime/replay_setup.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kKeyValueOp = "KeyValueCache";

Shape with_length(const Tensor& x, int64_t length) {
  return concatenated(leading(x.shape(), 2), {length, x.size(-1)});
}

Tensor positions(const Tensor& store, int64_t begin, int64_t count) {
  return count == 0 ? Tensor() : slice_view(store, store.dim() - 2, begin, count);
}

void check_fits(std::string_view name, const Tensor& x, const Tensor& store) {
  check_shape(kKeyValueOp, name, x, with_length(store, x.size(-2)));
  check_dtype(kKeyValueOp, name, x, store.dtype());
  check_device(kKeyValueOp, name, x, store.device());
}

/// The `store` of `length` positions followed by x's, in memory for at least `capacity`.
Tensor extended(const Tensor& store, int64_t length, const Tensor& x, int64_t capacity) {
  Tensor result = store;
  if (length == 0 || store.size(-2) < capacity) {
    check_extents(kKeyValueOp, with_length(x, capacity));
    result = allocate(with_length(x, capacity), x.dtype(), x.device());
    if (length > 0) copy_into(positions(result, 0, length), positions(store, 0, length));
  }
  copy_into(positions(result, length, x.size(-2)), x);
  return result;
}

}  // namespace

KeyValueCache::KeyValueCache(int64_t capacity) : capacity_(capacity) {
  if (capacity < 0) fail(kKeyValueOp, "expected a capacity of 0 or more, got {}", capacity);
}

KeyValueCache::KeyValueCache(KeyValueCache&& other) noexcept { *this = std::move(other); }

KeyValueCache& KeyValueCache::operator=(KeyValueCache&& other) noexcept {
  capacity_ = other.capacity_;
  length_ = std::exchange(other.length_, 0);
  keys_ = std::exchange(other.keys_, {});
  values_ = std::exchange(other.values_, {});
  return *this;
}

void KeyValueCache::append(const Tensor& k, const Tensor& v) {
  refuse_capture(kKeyValueOp, "its length changes with each step");
  for (const auto& [name, x] : {std::pair("k", k), std::pair("v", v)}) {
    check_min_rank(kKeyValueOp, name, x, 2);
    check_floating(kKeyValueOp, name, x);
    check_unrecorded(kKeyValueOp, name, x);
  }
  check_shape(kKeyValueOp, "v", v, concatenated(leading(k.shape(), 1), {v.size(-1)}));
  if (length_ > 0) {
    check_fits("k", k, keys_);
    check_fits("v", v, values_);
  }
  if (k.size(-2) == 0) return;
  const int64_t length = length_ + k.size(-2);
  const int64_t capacity = length <= capacity_ ? capacity_ : std::max(length, 2 * capacity_);
  Tensor keys = extended(keys_, length_, k, capacity);
  values_ = extended(values_, length_, v, capacity);
  keys_ = std::move(keys);
  capacity_ = capacity;
  length_ = length;
}

void KeyValueCache::truncate(int64_t length) {
  if (length < 0 || length > length_)
    fail(kKeyValueOp, "expected a length from 0 to {}, got {}", length_, length);
  if (length == length_) return;
  // Later positions are overwritten, and an op may have saved a view of them.
  mark_changed(keys_);
  mark_changed(values_);
  length_ = length;
}

Tensor KeyValueCache::keys() const { return positions(keys_, 0, length_); }
Tensor KeyValueCache::values() const { return positions(values_, 0, length_); }

}  // namespace blksprs::nn

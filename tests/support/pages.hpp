#pragma once

#include "support/support.hpp"

namespace blksprs::testing {

/// k and v, [batch, heads, keys, size], in pages that lie in the reverse order. Gradients flow back
/// to them. Without `lengths`, each sequence has all the keys.
inline KeyPages in_pages(const Tensor& k, const Tensor& v, int64_t page_size,
                         const Tensor& lengths = {}) {
  const int64_t batch = k.size(0);
  const int64_t entries = k.size(2) / page_size + 1;
  const Options integers{DType::i32, k.device()};
  const Tensor reversed = batch * entries - 1 - Tensor::arange(batch * entries, integers);
  const auto pool = [&](const Tensor& x) {
    const Shape rest{batch, x.size(1), entries * page_size - x.size(2), x.size(3)};
    const Tensor whole = cat({x, Tensor::full(rest, NAN, x.options())}, 2).transpose(0, 1);
    return index_select(whole.reshape({x.size(1), -1, page_size, x.size(3)}), 1, reversed);
  };
  return KeyPages(pool(k), pool(v), reversed.reshape({batch, entries}),
                  lengths.defined()
                      ? lengths.to(DType::i32)
                      : Tensor::full({batch}, static_cast<double>(k.size(2)), integers));
}

}  // namespace blksprs::testing

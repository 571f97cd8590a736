// What the layers of self-attention do alike, before and around their own way to attend.
#pragma once

#include <tuple>

#include "blksprs/nn/key_value_cache.hpp"
#include "blksprs/nn/layers.hpp"
#include "blksprs/ops/pages.hpp"
#include "blksprs/ops/rotary.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs::nn {

/// Returns the number of key-value heads. A layer with its own head size need not split its width.
inline int64_t checked_kv_heads(std::string_view layer, int64_t width, int64_t heads,
                                std::optional<int64_t> kv_heads, bool splits_width = true) {
  if (heads < 1 || (splits_width && width % heads != 0))
    fail(layer, "expected heads that divide the width {}, got {}", width, heads);
  const int64_t count = kv_heads.value_or(heads);
  if (count < 1 || heads % count != 0)
    fail(layer, "expected kv_heads that divide the {} heads, got {}", heads, count);
  return count;
}

/// What happens to q and k after their projection. Each part may be missing.
struct HeadSteps {
  std::optional<RotaryOptions> turn;
  Tensor frequencies{};
  const RMSNorm* q_norm = nullptr;
  const RMSNorm* k_norm = nullptr;
  /// [length], in place of 0, 1, ...
  Tensor positions{};
};

/// From [batch..., length, all heads, size] to q, k and v, each [batch..., heads, length, size].
/// With a cache, the tokens continue its positions, and k and v are added to it and given whole.
/// With pages, the tokens end their sequences, and k and v are written there.
std::tuple<Tensor, Tensor, Tensor> operands_of(const Tensor& all, int64_t heads, HeadSteps steps,
                                               KeyValueCache* cache,
                                               const KeyPages* pages = nullptr);

/// If `decode` throws, the cache is left as it was.
template <class Decode>
Tensor all_or_nothing(KeyValueCache& cache, Decode decode) {
  const int64_t length = cache.length();
  try {
    return decode();
  } catch (...) {
    cache.truncate(length);
    throw;
  }
}

}  // namespace blksprs::nn

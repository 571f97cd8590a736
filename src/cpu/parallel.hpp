#pragma once

#include <cstdint>
#include <functional>

namespace blksprs::cpu {

/// Calls `body(begin, end)` on pieces of [0, count), on several threads if there is enough work.
/// `cost` is one item's work, roughly in elements touched. The pieces do not depend on the number
/// of threads. If `body` throws, one of its exceptions reaches the caller.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body);

/// How many threads a `parallel_for` would get here: one, inside another that has several.
int available_threads();

}  // namespace blksprs::cpu

#include <bit>
#include <cmath>

#include "blksprs/ops/attention.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {

Tensor alibi_slopes(int64_t heads, Device device) {
  check_positive("alibi_slopes", "heads", heads);
  // Beyond a power of two come the slopes that twice as many heads would have in between.
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  const Tensor slopes = allocate({heads}, DType::f32, Device::cpu());
  auto* next = slopes.data<float>();
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t halves = head < whole ? 2 * (head + 1) : 2 * (head - whole) + 1;
    *next++ = static_cast<float>(
        std::exp2(-4 * static_cast<double>(halves) / static_cast<double>(whole)));
  }
  return device.is_cpu() ? slopes : copy_to(slopes, device);
}

}  // namespace blksprs

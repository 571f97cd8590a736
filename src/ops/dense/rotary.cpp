#include "blksprs/ops/rotary.hpp"

#include <cmath>

#include "core/kernels/dense/rotary.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kOp = "rotary";

Tensor rotated(const Tensor& x, const Tensor& positions, const Rotation& rotation) {
  if (x.numel() == 0) return allocate_like(x);
  return backend(x.device()).rotary.rotate(x, positions, rotation);
}

Tensor recorded_rotation(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
  const OpScope scope(kOp, x, positions);
  check_floating(kOp, "x", x);
  const int64_t size = options.size.value_or(x.size(-1));
  if (size < 0 || size > x.size(-1) || size % 2 != 0)
    fail(kOp, "expected an even number of the {} columns to turn, got {}", x.size(-1), size);
  if (!std::isfinite(options.base) || options.base <= 0)
    fail(kOp, "expected a positive base, got {}", options.base);
  const Rotation rotation{options.offset, options.base, size / 2, options.interleaved};
  Rotation inverse = rotation;
  inverse.direction = -1;
  return attach_gradient(rotated(x, positions, rotation), {x},
                         [inverse, positions = Saved(positions)](const Tensor& dy) {
                           return Gradients{rotated(dy, positions.get(), inverse)};
                         });
}

}  // namespace

Tensor rotary(const Tensor& x, const RotaryOptions& options) {
  check_min_rank(kOp, "x", x, 2);
  return recorded_rotation(x, {}, options);
}

Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
  check_min_rank(kOp, "x", x, 2);
  check_integer(kOp, "positions", positions);
  return recorded_rotation(x, per_position(kOp, "positions", positions, x), options);
}

}  // namespace blksprs

#include "blksprs/ops/rotary.hpp"

#include <cmath>
#include <numbers>

#include "core/kernels/dense/rotary.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kRotaryOp = "rotary";

double checked_positive(std::string_view name, double value) {
  if (!std::isfinite(value) || value <= 0)
    fail(kRotaryOp, "expected a positive {}, got {}", name, value);
  return value;
}

/// The frequencies at which a pair makes the scaling's low and high numbers of turns.
std::pair<double, double> blended_range(const auto& scaling) {
  check_positive(kRotaryOp, "original_length", scaling.original_length);
  const double low = checked_positive("low_turns", scaling.low_turns);
  const double high = checked_positive("high_turns", scaling.high_turns);
  if (high <= low) fail(kRotaryOp, "expected high_turns above low_turns, got {} and {}", high, low);
  const double one_turn = 2 * std::numbers::pi / static_cast<double>(scaling.original_length);
  return {low * one_turn, high * one_turn};
}

void scale_by(std::monostate, Rotation&) {}

void scale_by(const LinearScaling& scaling, Rotation& rotation) {
  rotation.slowing.slowest = 1 / checked_positive("factor", scaling.factor);
}

void scale_by(const Llama3Scaling& scaling, Rotation& rotation) {
  scale_by(LinearScaling{scaling.factor}, rotation);
  const auto [low, high] = blended_range(scaling);
  rotation.slowing.kept = -low / (high - low);
  rotation.slowing.kept_by_frequency = 1 / (high - low);
}

void scale_by(const YarnScaling& scaling, Rotation& rotation) {
  scale_by(LinearScaling{scaling.factor}, rotation);
  if (rotation.base <= 1)
    fail(kRotaryOp, "expected a base above 1 for YaRN, got {}", rotation.base);
  const auto [low, high] = blended_range(scaling);
  const auto pairs = static_cast<double>(rotation.pairs);
  const auto pair_at = [&](double frequency) {
    return -pairs * std::log(frequency) / std::log(rotation.base);
  };
  // The published models have these bounds, although the second lies beyond the last pair.
  const double first = std::max(scaling.rounds ? std::floor(pair_at(high)) : pair_at(high), 0.0);
  const double last =
      std::min(scaling.rounds ? std::ceil(pair_at(low)) : pair_at(low), 2 * pairs - 1);
  const double width = last == first ? 1e-3 : last - first;
  rotation.slowing.kept = 1 + first / width;
  rotation.slowing.kept_by_pair = -1 / width;
  rotation.magnitude = checked_positive(
      "magnitude", scaling.magnitude.value_or(1 + 0.1 * std::log(std::max(scaling.factor, 1.0))));
}

Rotation rotation_for(int64_t width, const RotaryOptions& options) {
  const int64_t size = options.size.value_or(width);
  if (size < 0 || size > width || size % 2 != 0)
    fail(kRotaryOp, "expected an even number of the {} columns to turn, got {}", width, size);
  Rotation rotation{options.offset, checked_positive("base", options.base), size / 2,
                    options.interleaved};
  std::visit([&](const auto& scaling) { scale_by(scaling, rotation); }, options.scaling);
  return rotation;
}

Tensor rotated(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
               const Rotation& rotation) {
  if (x.numel() == 0) return allocate_like(x);
  return backend(x.device()).rotary.rotate(x, positions, frequencies, rotation);
}

Tensor recorded_rotation(const Tensor& x, Tensor positions, Tensor frequencies,
                         const RotaryOptions& options) {
  const OpScope scope(kRotaryOp, x, positions, frequencies);
  check_min_rank(kRotaryOp, "x", x, 2);
  check_floating(kRotaryOp, "x", x);
  const Rotation rotation = rotation_for(x.size(-1), options);
  if (positions.defined()) {
    check_integer(kRotaryOp, "positions", positions);
    positions = per_position(kRotaryOp, "positions", positions, x);
  }
  if (frequencies.defined()) {
    check_floating(kRotaryOp, "frequencies", frequencies);
    check_shape(kRotaryOp, "frequencies", frequencies, {rotation.pairs});
    check_device(kRotaryOp, "frequencies", frequencies, x.device());
    frequencies = contiguous_as(frequencies.detach(), DType::f64);
  }
  Rotation inverse = rotation;
  inverse.direction = -1;
  return attach_gradient(
      rotated(x, positions, frequencies, rotation), {x},
      [inverse, positions = Saved(positions), frequencies = Saved(frequencies)](const Tensor& dy) {
        return Gradients{rotated(dy, positions.get(), frequencies.get(), inverse)};
      });
}

}  // namespace

Tensor rotary(const Tensor& x, const RotaryOptions& options) {
  return recorded_rotation(x, {}, {}, options);
}

Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
  check_defined(kRotaryOp, "positions", positions);
  return recorded_rotation(x, positions, {}, options);
}

Tensor rotary(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
              const RotaryOptions& options) {
  check_defined(kRotaryOp, "frequencies", frequencies);
  return recorded_rotation(x, positions, frequencies, options);
}

template <class>
Tensor rotary_frequencies(int64_t head_size, const RotaryOptions& options) {
  const Rotation rotation = rotation_for(head_size, options);
  Tensor frequencies = Tensor::empty({rotation.pairs}, DType::f64);
  for (int64_t n = 0; n < rotation.pairs; ++n)
    frequencies.data<double>()[n] = frequency_of(rotation, n);
  return frequencies;
}
template BLKSPRS_EXPORTED Tensor rotary_frequencies(int64_t, const RotaryOptions&);

}  // namespace blksprs

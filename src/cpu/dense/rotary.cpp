// (a, b) becomes (a cos θ - b sin θ, a sin θ + b cos θ), for each pair of columns.
//
// Tiling: none. The sines and cosines of each position are worked out once, in f64.
#include "core/kernels/dense/rotary.hpp"

#include <utility>

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

template <class T>
Tensor rotate_as(const Tensor& input, const Tensor& positions, const Tensor& frequencies,
                 const Rotation& rotation) {
  const int64_t pairs = rotation.pairs;
  const std::vector<double> at = positions.to_vector<double>();
  const Rows<T> cosines(Shape{at.size(), pairs});
  const Rows<T> sines(Shape{at.size(), pairs});
  for (int64_t n = 0; n < pairs; ++n) {
    const double frequency =
        rotation.direction *
        (frequencies.defined() ? frequencies.data<double>()[n] : frequency_of(rotation, n));
    for (int64_t row = 0; row < std::ssize(at); ++row) {
      const double angle = (at[row] + static_cast<double>(rotation.offset)) * frequency;
      cosines[row][n] = static_cast<T>(rotation.magnitude * std::cos(angle));
      sines[row][n] = static_cast<T>(rotation.magnitude * std::sin(angle));
    }
  }

  const Shape rows = leading(input.shape(), 1);
  const BatchMap position_of(positions.shape(), rows);
  const Rows<T> x(copy_of(input, kTypeOf<T>));
  parallel_for(rows.numel(), 4 * pairs + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t position = position_of(row);
      for (int64_t n = 0; n < pairs; ++n) {
        T& a = x[row][rotation.interleaved ? 2 * n : n];
        T& b = x[row][rotation.interleaved ? 2 * n + 1 : n + pairs];
        const T cosine = cosines[position][n];
        const T sine = sines[position][n];
        b = std::exchange(a, a * cosine - b * sine) * sine + b * cosine;
      }
    }
  });
  return x.as(input.dtype());
}

class Rotary : public RotaryKernels {
  Tensor rotate(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
                const Rotation& rotation) const override {
    Tensor at = positions.defined() ? positions : counted(x.size(-2), x.device());
    for (int axis = 0; axis < at.dim(); ++axis) {
      if (at.strides()[axis] == 0) at = slice_view(at, axis, 0, 1);
    }
    return with_float_type(x.dtype(),
                           [&]<class T>(T) { return rotate_as<T>(x, at, frequencies, rotation); });
  }
};

}  // namespace

const RotaryKernels& rotary_kernels() {
  static const Rotary kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// Uniform and normal values, and dropout, as core/kernels/dense/random.hpp defines them.
//
// Tiling: groups of four elements, which share one Philox block.
#include "core/kernels/dense/random.hpp"

#include <numbers>

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// Calls `body(element, words of its group)`.
template <class Body>
void for_each_draw(int64_t count, RandomStream random, Body body) {
  parallel_for(ceil_div(count, 4), 32, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const RandomWords words = random(group);
      for (int64_t n = 4 * group; n < std::min(4 * group + 4, count); ++n) body(n, words);
    }
  });
}

double draw(Distribution distribution, const RandomWords& words, int64_t lane) {
  const auto uniform = [&](int64_t word) { return (words[word] >> 8) * 0x1p-24; };
  if (distribution == Distribution::uniform) return uniform(lane);
  const double radius = std::sqrt(-2 * std::log(1 - uniform(lane & 2)));
  const double angle = 2 * std::numbers::pi * uniform(lane | 1);
  return radius * (lane % 2 == 0 ? std::cos(angle) : std::sin(angle));
}

class Random : public RandomKernels {
  void fill(const Tensor& out, Distribution distribution, RandomStream random) const override {
    with_float_type(out.dtype(), [&]<class T>(T) {
      const Rows<T> values(Shape{out.numel()});
      for_each_draw(out.numel(), random, [&](int64_t n, const RandomWords& words) {
        values.data()[n] = static_cast<T>(draw(distribution, words, n % 4));
      });
      copy_into(out, reshaped(values.as(kTypeOf<T>), out.shape()));
    });
  }

  Tensor dropout(const Tensor& input, const DropoutRule& rule) const override {
    return with_float_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(reshaped(input, {input.numel()}));
      const Rows<T> y(Shape{input.numel()});
      for_each_draw(input.numel(), rule.random, [&](int64_t n, const RandomWords& words) {
        y.data()[n] = x.data()[n] * static_cast<T>(words[n % 4] >= rule.threshold ? rule.scale : 0);
      });
      return reshaped(y.as(input.dtype()), input.shape());
    });
  }
};

}  // namespace

const RandomKernels& random_kernels() {
  static const Random kernels;
  return kernels;
}

}  // namespace blksprs::cpu

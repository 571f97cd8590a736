// Stable argsort, and running sums.
//
// Tiling: one row at a time.
#include "core/kernels/dense/sorting.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

class Sorting : public SortingKernels {
  Tensor argsort(const Tensor& input, bool descending) const override {
    const Rows<int64_t> order(input.shape());
    with_compute_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(input);
      const auto below = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
      for_each_row(input, [&](int64_t row) {
        const std::span positions(order[row].data(), order[row].size());
        const T* values = x[row].data();
        std::iota(positions.begin(), positions.end(), int64_t{0});
        std::stable_sort(positions.begin(), positions.end(), [&](int64_t a, int64_t b) {
          return descending ? below(values[b], values[a]) : below(values[a], values[b]);
        });
      });
    });
    return order.as(DType::i64);
  }

  Tensor cumsum(const Tensor& input, bool from_end) const override {
    return with_compute_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(input);
      const Rows<T> y(input.shape());
      const int64_t width = input.size(1);
      for_each_row(input, [&](int64_t row) {
        Sum<T> total = 0;
        for (int64_t n = 0; n < width; ++n) {
          const int64_t col = from_end ? width - 1 - n : n;
          y[row][col] = static_cast<T>(total += x[row][col]);
        }
      });
      return y.as(kTypeOf<T>);
    });
  }
};

}  // namespace

const SortingKernels& sorting_kernels() {
  static const Sorting kernels;
  return kernels;
}

}  // namespace blksprs::cpu

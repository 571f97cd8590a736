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
  Tensor argsort(const Tensor& input, bool descending, int64_t count) const override {
    const Rows<int64_t> order(Shape{input.size(0), count});
    with_compute_type(input.dtype(), [&]<class T>(T) {
      const Rows<T> x(input);
      const auto below = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
      for_each_row(input, [&](int64_t row) {
        const T* values = x[row].data();
        const auto comes_first = [&](int64_t a, int64_t b) {
          if (below(values[a], values[b])) return !descending;
          return below(values[b], values[a]) ? descending : a < b;
        };
        std::vector<int64_t> positions(input.size(1));
        std::iota(positions.begin(), positions.end(), int64_t{0});
        const auto end = positions.begin() + count;
        std::nth_element(positions.begin(), end, positions.end(), comes_first);
        std::sort(positions.begin(), end, comes_first);
        std::copy(positions.begin(), end, order[row].data());
      });
    });
    return order.as(DType::i64);
  }

  Tensor cumsum(const Tensor& stack, bool from_end) const override {
    const Tensor input = rows_along_middle(stack);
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
      return stack_of_rows(y.as(sum_type(stack.dtype())), stack.shape());
    });
  }
};

}  // namespace

const SortingKernels& sorting_kernels() {
  static const Sorting kernels;
  return kernels;
}

}  // namespace blksprs::cpu

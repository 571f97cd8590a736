// y[r] = x[r] weights[group of r], and aᵀ b over each group's rows.
//
// Tiling: a dense product for each group, of its gathered rows.
#include "core/kernels/dense/grouped.hpp"

#include "core/kernels/dense/indexing.hpp"
#include "core/kernels/dense/matmul.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

struct GroupSpan {
  /// As the indexing kernels take it.
  Tensor of_index(const Tensor& index) const {
    return reshaped(slice_view(index, 0, first, count), {1, count, 1});
  }

  Tensor of(const GroupedRows& rows) const {
    if (!rows.index.defined()) return slice_view(rows.matrix, 0, first, count);
    const Tensor stack = reshaped(rows.matrix, with_rank(rows.matrix.shape(), 3));
    return reshaped(indexing_kernels().gather(nullptr, stack, of_index(rows.index)),
                    {count, stack.size(2)});
  }

  Tensor matrix_in(const Tensor& stack) const {
    return reshaped(slice_view(stack, 0, group, 1), {stack.size(1), stack.size(2)});
  }

  int64_t group;
  int64_t first;
  int64_t count;
};

/// Those that have rows.
std::vector<GroupSpan> spans_of(const Tensor& counts, int64_t rows) {
  std::vector<GroupSpan> spans;
  for (int64_t group = 0, first = 0; group < counts.numel(); ++group) {
    const int64_t count = counts.data<int64_t>()[group];
    const int64_t least = group + 1 == counts.numel() ? rows - first : 0;
    if (count < least || count > rows - first) fail_counts(count, group, rows);
    if (count > 0) spans.push_back({group, first, count});
    first += count;
  }
  return spans;
}

class Grouped : public GroupedKernels {
  Tensor multiply(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                  const Tensor& places) const override {
    const Tensor y = allocate({1, x.count(), weights.size(2)}, weights.dtype(), Device::cpu());
    for (const GroupSpan& span : spans_of(counts, x.count())) {
      const Tensor own =
          reshaped(matmul_kernels().multiply(span.of(x), span.matrix_in(weights), {}),
                   {1, span.count, y.size(2)});
      if (places.defined()) {
        indexing_kernels().scatter(nullptr, y, own, span.of_index(places));
      } else {
        copy_into(slice_view(y, 1, span.first, span.count), own);
      }
    }
    return reshaped(y, {y.size(1), y.size(2)});
  }

  Tensor multiply_transposed(const GroupedRows& a, const GroupedRows& b,
                             const Tensor& counts) const override {
    Tensor all = filled({counts.numel(), a.matrix.size(1), b.matrix.size(1)}, 0, a.matrix.dtype(),
                        Device::cpu());
    for (const GroupSpan& span : spans_of(counts, a.count()))
      copy_into(span.matrix_in(all),
                matmul_kernels().multiply(transposed_view(span.of(a), 0, 1), span.of(b), {}));
    return all;
  }
};

}  // namespace

const GroupedKernels& grouped_kernels() {
  static const Grouped kernels;
  return kernels;
}

}  // namespace blksprs::cpu

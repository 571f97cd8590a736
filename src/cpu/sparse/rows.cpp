// Over the stored entries x of a row: their sum, their maximum, and
//   y = exp(x - max x) / sum(exp(x - max x))      dx = y (dy - sum(dy y))
//
// Tiling: one row at a time, gathered from its blocks into one array.
#include "core/kernels/sparse/rows.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/pattern/pattern_node.hpp"
#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// The stored entries of one row, less the padding. There is at least one.
struct StoredRow {
  int64_t batch;
  int64_t row;
  std::span<const int32_t> cols;
  int64_t size;
  int64_t first_offset;
  int64_t length;

  template <class T>
  Row<T> read(const Rows<T>& values) const {
    Row<T> entries(length);
    for_each_run([&](int64_t n, int64_t offset, int64_t count) {
      entries.segment(n, count) = RowMap<T>(values.data() + offset, count);
    });
    return entries;
  }

  template <class T>
  void write(const Row<T>& entries, const Rows<T>& values) const {
    for_each_run([&](int64_t n, int64_t offset, int64_t count) {
      RowMap<T>(values.data() + offset, count) = entries.segment(n, count);
    });
  }

  /// Whether each entry is among `keys`.
  Row<bool> among(const Intervals& keys) const {
    Row<bool> found(length);
    auto interval = keys.begin();
    for (int64_t n = 0; n < length; ++n) {
      const int64_t key = cols[n / size] * size + n % size;
      while (interval != keys.end() && interval->end <= key) ++interval;
      found[n] = interval != keys.end() && interval->begin <= key;
    }
    return found;
  }

  /// Calls `visit(first entry, its offset among the values, count)` for each block.
  template <class Visit>
  void for_each_run(Visit visit) const {
    for (int64_t n = 0; n < length; n += size)
      visit(n, first_offset + n * size, std::min(size, length - n));
  }
};

template <class Visit>
void for_each_stored_row(const Layout& layout, Visit visit) {
  const auto& impl = impl_of(layout);
  const int64_t size = impl.block_size;
  std::vector<StoredRow> first_rows;
  impl.for_each_row(
      [&](int64_t batch, int64_t row, std::span<const int32_t> cols, int64_t position) {
        const int64_t padding = std::max<int64_t>((cols.back() + 1) * size - impl.cols(), 0);
        first_rows.push_back({batch, row * size, cols, size, position * size * size,
                              std::ssize(cols) * size - padding});
      });
  if (first_rows.empty()) return;
  const int64_t count = std::ssize(first_rows);
  parallel_for(count, values_shape(layout).numel() / count, [&](int64_t begin, int64_t end) {
    for (StoredRow row : std::span(first_rows).subspan(begin, end - begin)) {
      const int64_t bottom = std::min(row.row + size, impl.rows());
      for (; row.row < bottom; ++row.row, row.first_offset += size) visit(row);
    }
  });
}

template <class T>
Rows<T> zero_values(const Layout& layout) {
  return Rows<T>(filled(values_shape(layout), 0, kTypeOf<T>, Device::cpu()));
}

class SparseRows : public SparseRowKernels {
  Tensor reduce(ReduceOp op, const Tensor& values, const Layout& layout) const override {
    return with_float_type(values.dtype(), [&]<class T>(T) {
      const Rows<T> x(values);
      const Rows<T> y(filled({impl_of(layout).batch_count, impl_of(layout).rows()},
                             op == ReduceOp::sum ? 0 : -kInfinity<T>, kTypeOf<T>, Device::cpu()));
      for_each_stored_row(layout, [&](const StoredRow& row) {
        const Row<T> entries = row.read(x);
        y[row.batch][row.row] = op == ReduceOp::sum
                                    ? static_cast<T>(entries.template cast<double>().sum())
                                    : entries.template maxCoeff<Eigen::PropagateNaN>();
      });
      return y.as(kTypeOf<T>);
    });
  }

  Tensor softmax(const Tensor& values, const Layout& layout,
                 const Pattern& pattern) const override {
    const BatchMap pattern_batch =
        pattern.defined() ? check_pattern_fits("softmax", pattern, layout.shape()) : BatchMap();
    return with_float_type(values.dtype(), [&]<class T>(T) {
      const Rows<T> x(values);
      const Rows<T> y = zero_values<T>(layout);
      for_each_stored_row(layout, [&](const StoredRow& row) {
        const Row<bool> visible =
            pattern.defined()
                ? row.among(visible_keys(node_of(pattern), pattern_batch(row.batch), row.row))
                : Row<bool>::Constant(row.length, true);
        Row<T> entries = visible.select(row.read(x), -kInfinity<T>);
        softmax_in_place(RowMap<T>(entries.data(), entries.size()));
        row.write<T>(visible.select(entries, T{0}), y);
      });
      return y.as(values.dtype());
    });
  }

  Tensor softmax_backward(const Tensor& result, const Tensor& gradient,
                          const Layout& layout) const override {
    return with_float_type(result.dtype(), [&]<class T>(T) {
      const Rows<T> results(result);
      const Rows<T> incoming(gradient);
      const Rows<T> dx = zero_values<T>(layout);
      for_each_stored_row(layout, [&](const StoredRow& row) {
        const Row<T> y = row.read(results);
        const Row<T> dy = row.read(incoming);
        const Row<T> terms = (y == 0).select(T{0}, dy * y);
        row.write<T>((y == 0).select(T{0}, y * (dy - sum_of(terms))), dx);
      });
      return dx.as(result.dtype());
    });
  }
};

}  // namespace

const SparseRowKernels& sparse_row_kernels() {
  static const SparseRows kernels;
  return kernels;
}

}  // namespace blksprs::cpu

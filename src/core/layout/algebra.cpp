// Layouts derived from layouts, on the host. Each is remembered by its operands' identity.
#include <algorithm>
#include <numeric>

#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {
namespace {

using Columns = std::vector<int32_t>;

void append_all(Columns& out, int64_t count) {
  out.resize(out.size() + count);
  std::iota(out.end() - count, out.end(), 0);
}

int64_t used_row_count(const detail::LayoutImpl& impl) {
  int64_t rows = 0;
  impl.for_each_row([&](auto...) { ++rows; });
  return rows;
}

void check_operands(std::string_view op, const Layout& a, const Layout& b) {
  check_defined(op, "the left layout", a);
  check_defined(op, "the right layout", b);
  if (a.block_size() != b.block_size()) {
    fail(op, "expected one block size, got {} and {}", a.block_size(), b.block_size());
  }
}

Shape common_batch(std::string_view op, const Layout& a, const Layout& b) {
  return broadcast_shapes(op, leading(a.shape(), 2), leading(b.shape(), 2));
}

Layout combine(std::string_view op, Derivation kind, const Layout& a, const Layout& b) {
  check_operands(op, a, b);
  if (impl_of(a).id == impl_of(b).id) return a;
  return derived_layout({kind, impl_of(a).id, impl_of(b).id}, [&] {
    const Shape shape =
        concatenated(common_batch(op, a, b), {impl_of(a).rows(), impl_of(a).cols()});
    const Layout left = expanded(op, a, shape);
    const Layout right = expanded(op, b, shape);
    return layout_from_rows(
        op, shape, a.block_size(), [&](int64_t batch, int64_t row, Columns& out) {
          const auto x = impl_of(left).row(batch, row);
          const auto y = impl_of(right).row(batch, row);
          if (kind == kUnion) {
            std::set_union(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(out));
          } else {
            std::set_intersection(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(out));
          }
        });
  });
}

/// The columns in which the given rows of a batch entry have a block, ascending.
class ColumnUnion {
 public:
  explicit ColumnUnion(const Layout& layout)
      : layout_(impl_of(layout)), seen_(layout_.block_cols) {}

  Columns operator()(int64_t batch, std::span<const int32_t> rows) {
    Columns found;
    for (const int32_t row : rows) {
      for (const int32_t col : layout_.row(batch, row)) {
        if (!seen_[col]) found.push_back(col);
        seen_[col] = true;
      }
    }
    for (const int32_t col : found) seen_[col] = false;
    std::sort(found.begin(), found.end());
    return found;
  }

 private:
  const detail::LayoutImpl& layout_;
  std::vector<bool> seen_;
};

Layout build_product(std::string_view op, Derivation kind, const Layout& a, const Layout& b) {
  const Shape batch = common_batch(op, a, b);
  const BatchMap left_batch(leading(a.shape(), 2), batch);
  const BatchMap right_batch(leading(b.shape(), 2), batch);
  if (kind == kOuterProduct && batch.numel() > 0)
    check_block_count(op, used_row_count(impl_of(a)) * impl_of(b).block_cols);
  ColumnUnion columns_of(b);
  Columns every_row;
  if (kind != kProduct) append_all(every_row, impl_of(b).block_rows);
  Columns used_columns;
  const auto append_row = [&](int64_t n, int64_t row, Columns& out) {
    const auto own = impl_of(a).row(left_batch(n), row);
    if (kind == kProduct || row == 0)
      used_columns = columns_of(right_batch(n), kind == kProduct ? own : every_row);
    if (kind == kOuterProduct && !own.empty()) {
      append_all(out, impl_of(b).block_cols);
    } else if (kind == kOuterProduct || !own.empty()) {
      out.insert(out.end(), used_columns.begin(), used_columns.end());
    }
  };
  return layout_from_rows(op, concatenated(batch, {impl_of(a).rows(), impl_of(b).cols()}),
                          a.block_size(), append_row);
}

Layout product_of(std::string_view op, Derivation kind, const Layout& a, const Layout& b) {
  check_operands(op, a, b);
  if (impl_of(a).cols() != impl_of(b).rows()) {
    fail(op, "expected a's columns to match b's rows, got {} and {}", a.shape(), b.shape());
  }
  return derived_layout({kind, impl_of(a).id, impl_of(b).id},
                        [&] { return build_product(op, kind, a, b); });
}

}  // namespace

Layout derived_layout(const CacheKey& key, const std::function<Layout()>& make) {
  struct Entry {
    Layout layout;
    size_t bytes() const { return impl_of(layout).bytes(); }
  };
  static Cache<Entry> cache;
  return cache.get(key, [&] { return Entry{make()}; }).layout;
}

Layout operator&(const Layout& a, const Layout& b) {
  return combine("Layout &", kIntersection, a, b);
}
Layout operator|(const Layout& a, const Layout& b) { return combine("Layout |", kUnion, a, b); }

Layout Layout::product(const Layout& a, const Layout& b) {
  return product_of("Layout::product", kProduct, a, b);
}

Layout Layout::product_fast(const Layout& a, const Layout& b) {
  return product_of("Layout::product_fast", kFastProduct, a, b);
}

Layout Layout::product_outer(const Layout& a, const Layout& b) {
  return product_of("Layout::product_outer", kOuterProduct, a, b);
}

bool Layout::is_row_striped() const {
  const auto& impl = impl_of(*this);
  return used_row_count(impl) * impl.block_cols == impl.block_count();
}

Layout Layout::transposed() const {
  const auto& impl = impl_of(*this);
  return derived_layout({kTranspose, impl.id}, [&] {
    std::vector<Block> flipped = blocks();
    for (Block& block : flipped) std::swap(block.row, block.col);
    return from_blocks(concatenated(leading(impl.shape, 2), {impl.cols(), impl.rows()}),
                       impl.block_size, flipped);
  });
}

Layout expanded(std::string_view op, const Layout& layout, const Shape& shape) {
  const auto& impl = impl_of(layout);
  if (impl.shape == shape) return layout;
  const Shape from = leading(impl.shape, 2);
  const Shape to = leading(shape, 2);
  if (concatenated(to, {impl.rows(), impl.cols()}) != shape || !broadcasts_to(from, to) ||
      (!from.empty() && from.size() != to.size())) {
    fail(op,
         "expected a layout for shape {}, with no batch axes or each equal or 1, got one for {}",
         shape, impl.shape);
  }
  return derived_layout({kExpansion, impl.id, id_of_list(to)}, [&] {
    check_block_count(op, grid_shape(op, shape, impl.block_size).numel() == 0
                              ? 0
                              : to.numel() / impl.batch_count * impl.block_count());
    const BatchMap source_batch(from, to);
    return layout_from_rows(op, shape, impl.block_size,
                            [&](int64_t batch, int64_t row, Columns& out) {
                              const auto columns = impl.row(source_batch(batch), row);
                              out.insert(out.end(), columns.begin(), columns.end());
                            });
  });
}

Layout filled_rows(const Layout& layout, int64_t cols, bool all_rows) {
  const auto& impl = impl_of(layout);
  return derived_layout({kFilledRows, impl.id, cols, all_rows}, [&] {
    const int64_t rows = all_rows ? impl.batch_count * impl.block_rows : used_row_count(impl);
    check_block_count("linear", rows * std::min(ceil_div(cols, impl.block_size), kMostBlocks + 1));
    return layout_from_rows("linear", concatenated(leading(impl.shape, 1), {cols}), impl.block_size,
                            [&](int64_t batch, int64_t row, Columns& out) {
                              if (all_rows || !impl.row(batch, row).empty())
                                append_all(out, ceil_div(cols, impl.block_size));
                            });
  });
}

Layout stacked_rows(const Layout& layout) {
  const auto& impl = impl_of(layout);
  return derived_layout({kStackedRows, impl.id}, [&] {
    std::vector<std::span<const int32_t>> rows;
    impl.for_each_row(
        [&](int64_t, int64_t, std::span<const int32_t> cols, int64_t) { rows.push_back(cols); });
    return layout_from_rows("apply_row_wise", {1, rows.size() * impl.block_size, impl.cols()},
                            impl.block_size, [&](int64_t, int64_t row, Columns& out) {
                              out.insert(out.end(), rows[row].begin(), rows[row].end());
                            });
  });
}

Layout coarsened(const Layout& layout, int block_size) {
  const auto& impl = impl_of(layout);
  const int shift = log2_of(block_size / impl.block_size);
  const auto append = [&](int64_t batch, int64_t row, Columns& out) {
    const auto start = std::ssize(out);
    for (int64_t own = row << shift; own < std::min((row + 1) << shift, impl.block_rows); ++own) {
      const auto middle = std::ssize(out);
      for (const int32_t col : impl.row(batch, own)) {
        if (std::ssize(out) == middle || out.back() != col >> shift) out.push_back(col >> shift);
      }
      std::inplace_merge(out.begin() + start, out.begin() + middle, out.end());
      out.erase(std::unique(out.begin() + start, out.end()), out.end());
    }
  };
  return derived_layout({kCoarsened, impl.id, block_size},
                        [&] { return layout_from_rows("matmul", impl.shape, block_size, append); });
}

}  // namespace blksprs

#include "blksprs/layout.hpp"

#include <algorithm>
#include <limits>

#include "core/access.hpp"
#include "core/cache.hpp"
#include "core/checks.hpp"
#include "core/copy.hpp"
#include "core/fail.hpp"
#include "core/layout_impl.hpp"
#include "core/shapes.hpp"
#include "core/strided_loop.hpp"

namespace blksprs {
namespace {

using detail::LayoutImpl;
using Columns = std::vector<int32_t>;

struct DerivedLayout {
  Layout layout;
  size_t bytes() const {
    const auto& impl = impl_of(layout);
    return impl.row_offsets.size() * sizeof(int64_t) + impl.columns.size() * sizeof(int32_t);
  }
};
enum Derivation : int64_t { kExpansion, kIntersection, kUnion };

Cache<DerivedLayout>& derived_layouts() {
  static Cache<DerivedLayout> cache;
  return cache;
}

Shape grid_shape(std::string_view op, const Shape& shape, int block_size) {
  check_block_size(op, block_size);
  check_extents(op, shape);
  if (shape.size() < 2) fail(op, "expected a shape [batch..., rows, cols], got {}", shape);
  Shape grid = shape;
  for (size_t axis = shape.size() - 2; axis < shape.size(); ++axis) {
    grid[axis] = ceil_div(shape[axis], block_size);
  }
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  if (leading(grid, 1).numel() > kMost || grid.back() > kMost) {
    fail(op, "expected at most {} block rows in all and block columns, got a grid {}", kMost, grid);
  }
  return grid;
}

/// `append_row(batch, block_row, columns)` adds a row's columns in ascending order.
template <class AppendRow>
Layout build(std::string_view op, const Shape& shape, int block_size, AppendRow append_row) {
  const Shape grid = grid_shape(op, shape, block_size);
  auto impl = std::make_shared<LayoutImpl>();
  impl->id = fresh_id();
  impl->shape = shape;
  impl->block_size = block_size;
  impl->batch_count = leading(grid, 2).numel();
  impl->block_rows = grid[grid.size() - 2];
  impl->block_cols = grid.back();
  try {
    impl->row_offsets.reserve(impl->batch_count * impl->block_rows + 1);
    impl->row_offsets.push_back(0);
    for (int64_t row = 0; row < impl->batch_count * impl->block_rows; ++row) {
      append_row(row / impl->block_rows, row % impl->block_rows, impl->columns);
      impl->row_offsets.push_back(std::ssize(impl->columns));
    }
  } catch (const std::bad_alloc&) {
    fail(op, "out of host memory for a grid {}", grid);
  }
  return detail::Access::wrap<Layout>(std::move(impl));
}

Layout combine(std::string_view op, Derivation kind, const Layout& a, const Layout& b) {
  check_defined(op, "the left layout", a);
  check_defined(op, "the right layout", b);
  if (a.block_size() != b.block_size()) {
    fail(op, "expected one block size, got {} and {}", a.block_size(), b.block_size());
  }
  const auto make = [&] {
    const Shape batch = broadcast_shapes(op, leading(a.shape(), 2), leading(b.shape(), 2));
    const Shape shape = concatenated(batch, {impl_of(a).rows(), impl_of(a).cols()});
    const Layout left = expanded(op, a, shape);
    const Layout right = expanded(op, b, shape);
    return DerivedLayout{
        build(op, shape, a.block_size(), [&](int64_t n, int64_t row, Columns& out) {
          const auto x = impl_of(left).row(n, row);
          const auto y = impl_of(right).row(n, row);
          if (kind == kUnion) {
            std::set_union(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(out));
          } else {
            std::set_intersection(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(out));
          }
        })};
  };
  return derived_layouts().get({kind, impl_of(a).id, impl_of(b).id}, make).layout;
}

}  // namespace

const LayoutImpl& impl_of(const Layout& layout) {
  const auto& pointer = detail::Access::pointer(layout);
  if (!pointer) fail("Layout", "expected a defined layout, got an undefined one");
  return *pointer;
}

Layout Layout::full(const Shape& shape, int block_size) {
  return build("Layout::full", shape, block_size, [&](int64_t, int64_t, Columns& out) {
    for (int32_t col = 0; col < ceil_div(shape.back(), block_size); ++col) out.push_back(col);
  });
}

Layout Layout::from_grid(const Tensor& present, int block_size) {
  check_min_rank("Layout::from_grid", "present", present, 2);
  check_block_size("Layout::from_grid", block_size);
  const Shape matrix{present.size(-2) * block_size, present.size(-1) * block_size};
  return from_grid(present, block_size, concatenated(leading(present.shape(), 2), matrix));
}

Layout Layout::from_grid(const Tensor& present, int block_size, const Shape& shape) {
  constexpr auto kOp = "Layout::from_grid";
  check_shape(kOp, "present", present, grid_shape(kOp, shape, block_size));
  const Tensor flags = copy_to(contiguous_as(present, DType::boolean), Device::cpu());
  const auto* flag = flags.data<const uint8_t>();
  const int64_t cols = present.size(-1);
  return build(kOp, shape, block_size, [&](int64_t, int64_t, Columns& out) {
    for (int32_t col = 0; col < cols; ++col) {
      if (*flag++ != 0) out.push_back(col);
    }
  });
}

Layout Layout::from_blocks(const Shape& shape, int block_size, const std::vector<Block>& blocks) {
  constexpr auto kOp = "Layout::from_blocks";
  const Shape grid = grid_shape(kOp, shape, block_size);
  for (const auto& [batch, row, col] : blocks) {
    if (std::min({batch, row, col}) < 0 || batch >= leading(grid, 2).numel() ||
        row >= grid[grid.size() - 2] || col >= grid.back()) {
      fail(kOp, "block (batch {}, row {}, col {}) lies outside the grid {}", batch, row, col, grid);
    }
  }
  std::vector<Block> sorted = blocks;
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  auto next = sorted.begin();
  return build(kOp, shape, block_size, [&](int64_t batch, int64_t row, Columns& out) {
    for (; next != sorted.end() && next->batch == batch && next->row == row; ++next) {
      out.push_back(static_cast<int32_t>(next->col));
    }
  });
}

const Shape& Layout::shape() const& { return impl_of(*this).shape; }
int Layout::block_size() const { return impl_of(*this).block_size; }
int64_t Layout::block_count() const { return std::ssize(impl_of(*this).columns); }

double Layout::density() const {
  const auto& impl = impl_of(*this);
  const int64_t places = impl.batch_count * impl.block_rows * impl.block_cols;
  return places == 0 ? 0 : static_cast<double>(block_count()) / static_cast<double>(places);
}

std::vector<Block> Layout::blocks() const {
  const auto& impl = impl_of(*this);
  std::vector<Block> result;
  result.reserve(impl.columns.size());
  for (int64_t batch = 0; batch < impl.batch_count; ++batch) {
    for (int64_t row = 0; row < impl.block_rows; ++row) {
      for (const int32_t col : impl.row(batch, row)) result.emplace_back(batch, row, col);
    }
  }
  return result;
}

Tensor Layout::coordinates(Device device) const {
  return copy_of(coordinate_table(*this, device), DType::i64);
}

Tensor Layout::grid() const {
  const auto& impl = impl_of(*this);
  Tensor grid =
      filled(grid_shape("grid", impl.shape, impl.block_size), 0, DType::boolean, Device::cpu());
  for (const auto& [batch, row, col] : blocks()) {
    grid.data<bool>()[(batch * impl.block_rows + row) * impl.block_cols + col] = true;
  }
  return grid;
}

Layout operator&(const Layout& a, const Layout& b) {
  return combine("Layout &", kIntersection, a, b);
}

Layout operator|(const Layout& a, const Layout& b) { return combine("Layout |", kUnion, a, b); }

bool operator==(const Layout& a, const Layout& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  const auto& x = impl_of(a);
  const auto& y = impl_of(b);
  return x.id == y.id || (x.shape == y.shape && x.block_size == y.block_size &&
                          x.row_offsets == y.row_offsets && x.columns == y.columns);
}

Shape values_shape(const Layout& layout) {
  return {layout.block_count(), layout.block_size(), layout.block_size()};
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
  // A key is shorter than a shape, so the batch axes are folded into it one at a time.
  static Cache<int64_t> batch_ids;
  int64_t batch_id = 0;
  for (const int64_t extent : to) batch_id = batch_ids.get({batch_id, extent}, fresh_id);

  const auto make = [&] {
    const BatchMap source_batch(from, to);
    return DerivedLayout{
        build(op, shape, impl.block_size, [&](int64_t n, int64_t row, Columns& out) {
          const auto columns = impl.row(source_batch(n), row);
          out.insert(out.end(), columns.begin(), columns.end());
        })};
  };
  return derived_layouts().get({kExpansion, impl.id, batch_id}, make).layout;
}

Tensor coordinate_table(const Layout& layout, Device device) {
  struct Table {
    Tensor tensor;
    size_t bytes() const { return tensor.numel() * sizeof(int64_t); }
  };
  static Cache<Table> tables;
  static_assert(sizeof(Block) == 3 * sizeof(int64_t));
  const auto make = [&] {
    return Table{
        uploaded_table(layout.blocks().data(), {layout.block_count(), 3}, DType::i64, device)};
  };
  return tables.get({impl_of(layout).id, device.index()}, make).tensor;
}

}  // namespace blksprs

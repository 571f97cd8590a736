// A layout's storage, its plain constructors and its accessors.
#include "blksprs/layout.hpp"

#include <algorithm>
#include <bit>

#include "core/kernels/attention/attention.hpp"
#include "core/kernels/backend.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {
namespace {

using detail::LayoutImpl;
using Columns = std::vector<int32_t>;

Layout finished(std::string_view op, std::shared_ptr<LayoutImpl> impl, int64_t block_count) {
  check_block_count(op, block_count);
  impl->count = block_count;
  const std::vector<int64_t>& offsets = impl->host_rows.offsets;
  for (size_t row = 1; row < offsets.size(); ++row)
    impl->longest = std::max(impl->longest, offsets[row] - offsets[row - 1]);
  return detail::Access::wrap<Layout>(std::move(impl));
}

CompressedRows compressed(const BlockGrid& grid, const Tensor& numbers) {
  const BlockIndex index = cpu_backend().layouts.index(grid, numbers);
  return {index.offsets.to_vector<int64_t>(), index.columns.to_vector<int32_t>()};
}

/// For a layout born of a grid on the host. Rows are counted over the batch.
std::span<const uint64_t> bits_of_row(const LayoutImpl& impl, int64_t row) {
  const auto words = static_cast<size_t>(ceil_div(impl.block_cols, 64));
  return {static_cast<const uint64_t*>(impl.bits.host().data<void>()) + row * words, words};
}

CompressedRows compressed_bits(const LayoutImpl& impl) {
  CompressedRows table{{0}, {}};
  table.columns.reserve(impl.count);
  for (int64_t row = 0; row < impl.batch_count * impl.block_rows; ++row) {
    for (int64_t first = 0; uint64_t word : bits_of_row(impl, row)) {
      for (; word != 0; word &= word - 1)
        table.columns.push_back(static_cast<int32_t>(first + std::countr_zero(word)));
      first += 64;
    }
    table.offsets.push_back(std::ssize(table.columns));
  }
  return table;
}

/// For a layout born on a GPU.
const SealedTensor& gpu_numbers_of(const LayoutImpl& impl) {
  if (!impl.bits.defined()) return impl.gpu_numbers;
  std::call_once(impl.numbered, [&] {
    const Device home = impl.bits.device();
    const Tensor numbers = backend(home).layouts.true_positions(impl.gpu_grid.on(home));
    impl.gpu_numbers = SealedTensor(numbers);
    impl.gpu_grid = {};
    impl.count = numbers.numel();
  });
  return impl.gpu_numbers;
}

Tensor block_numbers(const LayoutImpl& impl, Device device) {
  if (impl.is_on_gpu) return gpu_numbers_of(impl).on(device);
  std::vector<int64_t> numbers;
  impl.for_each_row([&](int64_t batch, int64_t row, std::span<const int32_t> cols, int64_t) {
    for (const int32_t col : cols) numbers.push_back(impl.number_of({batch, row, col}));
  });
  return uploaded(numbers.data(), {numbers.size()}, DType::i64, device);
}

}  // namespace

void check_block_count(std::string_view op, int64_t least_count) {
  if (least_count > kMostBlocks)
    fail(op, "expected at most {} blocks, got {} or more", kMostBlocks, least_count);
}

Shape grid_shape(std::string_view op, const Shape& shape, int block_size) {
  check_block_size(op, block_size);
  check_extents(op, shape);
  if (shape.size() < 2) fail(op, "expected a shape [batch..., rows, cols], got {}", shape);
  Shape grid = shape;
  for (size_t axis = shape.size() - 2; axis < shape.size(); ++axis) {
    grid[axis] = ceil_div(shape[axis], block_size);
  }
  if (leading(grid, 2).numel() * std::max(grid[grid.size() - 2], grid.back()) > kMostBlocks) {
    fail(op, "expected at most {} block rows and block columns in all, got a grid {}", kMostBlocks,
         grid);
  }
  return grid;
}

Shape shape_of_grid(std::string_view op, std::string_view name, const Tensor& grid,
                    int block_size) {
  check_min_rank(op, name, grid, 2);
  check_block_size(op, block_size);
  return concatenated(leading(grid.shape(), 2),
                      {grid.size(-2) * block_size, grid.size(-1) * block_size});
}

LayoutImpl::LayoutImpl(std::string_view op, const Shape& extents, int size)
    : shape(extents), block_size(size), plans(std::make_shared<GpuPlans>()) {
  const Shape grid = grid_shape(op, shape, block_size);
  batch_count = leading(grid, 2).numel();
  block_rows = grid[grid.size() - 2];
  block_cols = grid.back();
}

int64_t LayoutImpl::block_count() const {
  if (!is_counted()) gpu_numbers_of(*this);
  return count;
}

const CompressedRows& LayoutImpl::host() const {
  if (!is_on_gpu && !bits.defined()) return host_rows;
  std::call_once(listed, [&] {
    host_rows = in_host_memory("Layout", "a list of blocks", [&] {
      return is_on_gpu ? compressed(*this, block_numbers(*this, Device::cpu()))
                       : compressed_bits(*this);
    });
  });
  return host_rows;
}

Intervals LayoutImpl::row_intervals(int64_t batch, int64_t block_row) const {
  if (bits.defined() && !is_on_gpu)
    return set_bits(bits_of_row(*this, batch * block_rows + block_row));
  Intervals cols;
  for (const int32_t col : row(batch, block_row)) append(cols, col, col + 1);
  return cols;
}

int64_t LayoutImpl::find(const Block& block) const {
  const auto cols = row(block.batch, block.row);
  const auto found = std::lower_bound(cols.begin(), cols.end(), block.col);
  return found != cols.end() && *found == block.col ? &*found - host_rows.columns.data() : -1;
}

const LayoutImpl& impl_of(const Layout& layout) {
  const auto& pointer = detail::Access::pointer(layout);
  if (!pointer) fail("Layout", "expected a defined layout, got an undefined one");
  return *pointer;
}

Layout layout_from_rows(std::string_view op, const Shape& shape, int block_size,
                        const RowBuilder& append_row) {
  const auto impl = std::make_shared<LayoutImpl>(op, shape, block_size);
  auto& [offsets, columns] = impl->host_rows;
  try {
    offsets.reserve(impl->batch_count * impl->block_rows + 1);
    offsets.push_back(0);
    for (int64_t row = 0; row < impl->batch_count * impl->block_rows; ++row) {
      append_row(row / impl->block_rows, row % impl->block_rows, columns);
      check_block_count(op, offsets.emplace_back(std::ssize(columns)));
    }
  } catch (const std::bad_alloc&) {
    fail_host_memory(op, formatted("a layout of shape {} in blocks of {}", shape, block_size));
  }
  return finished(op, impl, std::ssize(columns));
}

Layout layout_from_numbers(std::string_view op, const Shape& shape, int block_size,
                           const Tensor& numbers) {
  const auto impl = std::make_shared<LayoutImpl>(op, shape, block_size);
  impl->is_on_gpu = numbers.device().is_cuda();
  if (impl->is_on_gpu) {
    impl->gpu_numbers = SealedTensor(numbers);
  } else {
    impl->host_rows = compressed(*impl, numbers);
  }
  return finished(op, impl, numbers.numel());
}

int64_t LayoutImpl::longest_column() const {
  if (is_on_gpu) return std::min(block_rows, block_count());
  if (known_longest_column < 0) {
    std::vector<int32_t> counts(batch_count * block_cols);
    int32_t most = 0;
    for_each_row([&](int64_t batch, int64_t, std::span<const int32_t> cols, int64_t) {
      for (const int32_t col : cols) most = std::max(most, ++counts[batch * block_cols + col]);
    });
    known_longest_column = most;
  }
  return known_longest_column;
}

BlockIndex block_index(const Layout& layout, Device device, bool transposed) {
  const auto& impl = impl_of(layout);
  const Backend& kernels = backend(device);
  // Each stream builds its own, so that none has to wait for another's.
  return impl.indices.get({device.index(), kernels.runtime.stream_key(device), transposed}, [&] {
    const Tensor numbers = block_numbers(impl, device);
    return transposed ? kernels.layouts.transposed_index(impl, numbers)
                      : kernels.layouts.index(impl, numbers);
  });
}

Shape values_shape(const Layout& layout) {
  return {layout.block_count(), layout.block_size(), layout.block_size()};
}

Layout Layout::full(const Shape& shape, int block_size) {
  constexpr auto kOp = "Layout::full";
  check_block_count(kOp, grid_shape(kOp, shape, block_size).numel());
  return layout_from_rows(kOp, shape, block_size, [&](int64_t, int64_t, Columns& out) {
    for (int32_t col = 0; col < ceil_div(shape.back(), block_size); ++col) out.push_back(col);
  });
}

Layout Layout::from_grid(const Tensor& present, int block_size) {
  return from_grid(present, block_size,
                   shape_of_grid("Layout::from_grid", "present", present, block_size));
}

Layout Layout::from_grid(const Tensor& present, int block_size, const Shape& shape) {
  constexpr auto kOp = "Layout::from_grid";
  check_shape(kOp, "present", present, grid_shape(kOp, shape, block_size));
  const auto impl = std::make_shared<LayoutImpl>(kOp, shape, block_size);
  const Backend& kernels = backend(present.device());
  const bool is_on_gpu = impl->is_on_gpu = present.device().is_cuda();
  const Tensor flags =
      is_on_gpu ? copy_of(present, DType::boolean) : contiguous_as(present, DType::boolean);
  // Only a grid with more places than a layout may have blocks must be counted at once.
  if (flags.numel() == 0 || (is_on_gpu && flags.numel() > kMostBlocks))
    return layout_from_numbers(kOp, shape, block_size, kernels.layouts.true_positions(flags));
  const Shape matrices{impl->batch_count, impl->block_rows, impl->block_cols};
  impl->bits = SealedTensor(kernels.attention.pack(reshaped(flags, matrices)).words);
  if (is_on_gpu) {
    impl->gpu_grid = SealedTensor(flags);
    return detail::Access::wrap<Layout>(impl);
  }
  int64_t count = 0;
  for (int64_t row = 0; row < impl->batch_count * impl->block_rows; ++row) {
    int64_t length = 0;
    for (const uint64_t word : bits_of_row(*impl, row)) length += std::popcount(word);
    impl->longest = std::max(impl->longest, length);
    count += length;
  }
  return finished(kOp, impl, count);
}

Layout Layout::from_blocks(const Shape& shape, int block_size, const std::vector<Block>& blocks) {
  constexpr auto kOp = "Layout::from_blocks";
  const LayoutImpl grid(kOp, shape, block_size);
  std::vector<int64_t> numbers;
  in_host_memory(kOp, "a list of blocks", [&] { numbers.reserve(blocks.size()); });
  for (const auto& [batch, row, col] : blocks) {
    if (std::min({batch, row, col}) < 0 || batch >= grid.batch_count || row >= grid.block_rows ||
        col >= grid.block_cols) {
      fail(kOp, "block (batch {}, row {}, col {}) lies outside the grid {}", batch, row, col,
           grid_shape(kOp, shape, block_size));
    }
    numbers.push_back(grid.number_of({batch, row, col}));
  }
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return layout_from_numbers(kOp, shape, block_size,
                             uploaded(numbers.data(), {numbers.size()}, DType::i64, Device::cpu()));
}

const Shape& Layout::shape() const& { return impl_of(*this).shape; }
int Layout::block_size() const { return impl_of(*this).block_size; }
int64_t Layout::block_count() const { return impl_of(*this).block_count(); }

double Layout::density() const {
  const auto& impl = impl_of(*this);
  const int64_t places = impl.batch_count * impl.block_rows * impl.block_cols;
  return places == 0 ? 0 : static_cast<double>(block_count()) / static_cast<double>(places);
}

std::vector<Block> Layout::blocks() const {
  std::vector<Block> result;
  in_host_memory("Layout::blocks", "a list of blocks", [&] { result.reserve(block_count()); });
  impl_of(*this).for_each_row(
      [&](int64_t batch, int64_t row, std::span<const int32_t> cols, int64_t) {
        for (const int32_t col : cols) result.emplace_back(batch, row, col);
      });
  return result;
}

Tensor Layout::coordinates(Device device) const {
  const BlockIndex index = block_index(*this, device);
  Tensor result = allocate({block_count(), 3}, DType::i64, device);
  int axis = 0;
  for (const Tensor& part : {index.batches, index.rows, index.columns}) {
    copy_into(slice_view(result, 1, axis++, 1), reshaped(part, {block_count(), 1}));
  }
  return result;
}

Tensor Layout::grid() const {
  const auto& impl = impl_of(*this);
  Tensor grid =
      filled(grid_shape("grid", impl.shape, impl.block_size), 0, DType::boolean, Device::cpu());
  for (const Block& block : blocks()) grid.data<bool>()[impl.number_of(block)] = true;
  return grid;
}

Layout Layout::reshape(const Shape& wanted) const {
  const auto& impl = impl_of(*this);
  const Shape target = resolved(wanted, impl.shape);
  if (target == impl.shape) return *this;
  if (target.size() < 2 || target.back() != impl.cols() ||
      target[target.size() - 2] != impl.rows() || leading(target, 2).numel() != impl.batch_count) {
    fail("reshape", "expected only the batch axes of the sparse {} to change, got {}", impl.shape,
         wanted);
  }
  return derived_layout({kReshape, impl.id, id_of_list(target)}, [&] {
    const Device home = impl.is_on_gpu ? gpu_numbers_of(impl).device() : Device::cpu();
    return layout_from_numbers("reshape", target, impl.block_size, block_numbers(impl, home));
  });
}

bool operator==(const Layout& a, const Layout& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  const auto& x = impl_of(a);
  const auto& y = impl_of(b);
  return x.id == y.id || (x.shape == y.shape && x.block_size == y.block_size &&
                          x.block_count() == y.block_count() && x.host() == y.host());
}

}  // namespace blksprs

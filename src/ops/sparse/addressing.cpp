#include "ops/sparse/addressing.hpp"

#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/reduction.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

/// The index's contiguous values, all in [0, extent) unless NoValidation is on.
Tensor checked_values(std::string_view op, std::string_view name, const BlksprsTensor& index,
                      int64_t extent) {
  check_integer(op, name, index);
  Tensor values = index.values().contiguous();
  const auto range = validation_enabled() ? integer_range(values) : std::nullopt;
  if (!range || (range->first >= 0 && range->second < extent)) return values;
  // Padding is 0, which is out of range only if the extent is 0; then so is the very first index.
  const auto position = argmax(((values < 0) | (values >= extent)).flatten(), 0).item<int64_t>();
  fail(op, "expected {} in [0, {}), got {} at position {}", name, extent,
       values.flatten()[position].item<int64_t>(), coordinates_text(index, position));
}

}  // namespace

Addressing address_along(std::string_view op, const BlksprsTensor& index, int dim,
                         const Layout& to) {
  check_defined(op, "index", index);
  const Shape& shape = to.shape();
  const int axis = axis_of(op, dim, shape);
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (index.shape().size() != shape.size() ||
        (other != axis && index.size(other) > shape[other])) {
      fail(op, "expected indices within {} on every axis but {}, got {}", shape, dim,
           index.shape());
    }
  }
  Addressing addressing{index.layout(), to};
  const Tensor values = checked_values(op, "indices", index, shape[axis]);
  Shape batch_strides = contiguous_strides(leading(shape, 2));
  if (axis < index.dim() - 2) {
    addressing.batch_index = values;
    addressing.batch_step = std::exchange(batch_strides[axis], 0);
    addressing.batch_extent = shape[axis];
  } else {
    (axis == index.dim() - 2 ? addressing.row_index : addressing.col_index) = values;
  }
  addressing.own_batch = {leading(index.shape(), 2), {batch_strides}};
  return addressing;
}

Addressing address_all(std::string_view op, const BlksprsTensor& batch, const BlksprsTensor& row,
                       const BlksprsTensor& col, const Layout& to) {
  check_defined(op, "batch", batch);
  for (const auto& [name, index] : {std::pair("row", row), std::pair("col", col)}) {
    check_layout(op, name, index, batch.layout());
    check_device(op, name, index, batch.device());
  }
  const auto& target = impl_of(to);
  return {.from = batch.layout(),
          .to = to,
          .batch_index = checked_values(op, "batch indices", batch, target.batch_count),
          .row_index = checked_values(op, "row indices", row, target.rows()),
          .col_index = checked_values(op, "column indices", col, target.cols()),
          .batch_step = 1,
          .batch_extent = target.batch_count};
}

}  // namespace blksprs

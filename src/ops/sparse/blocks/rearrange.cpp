#include "blksprs/sparse/rearrange.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/layout/rearrangement.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

using Sums = Rearrangement::Sums;
using Move = Rearrangement::Move;

BlksprsTensor rearranged(const BlksprsTensor& x, const Rearrangement& move) {
  return attach_gradient(
      computed_on(move.target(), x.values(), [&] { return move(x.values()); }), {x},
      [move](const BlksprsTensor& dy) { return SparseGradients{rearranged(dy, move.reversed())}; });
}

/// Every element keeps its row and column, and goes to the batch entry that broadcasts to its own.
Rearrangement fold(std::string_view op, const Layout& source, const Destination& destination) {
  const Shape from = leading(source.shape(), 2);
  const Shape to = leading(destination.shape, 2);
  const BatchMap batch(to, from);
  return Rearrangement::plan(
      op, Move::fold, source, destination, from.numel() == to.numel() ? Sums::never : Sums::forward,
      [&](const Rectangle& block, const Send& send) {
        send(block, {batch(block.corner.batch), block.corner.row, block.corner.col});
      });
}

Destination exactly(const Layout& layout) { return {layout.shape(), layout.block_size(), layout}; }

/// The requested layout, or if there is none the blocks that x reaches.
Destination destination_for(std::string_view op, const BlksprsTensor& x, const Shape& shape,
                            const std::optional<Layout>& requested) {
  if (!requested) return {shape, x.layout().block_size()};
  check_defined(op, "target", *requested);
  return exactly(expanded(op, *requested, shape));
}

int64_t times(std::string_view op, int64_t extent, int64_t count) {
  if (count < 0) fail(op, "expected counts of 0 or more, got {}", count);
  check_extents(op, {extent, count});
  return extent * count;
}

/// x's shape with at least one batch axis.
Shape with_batch_axis(std::string_view op, const BlksprsTensor& x) {
  check_defined(op, "x", x);
  return x.dim() == 2 ? concatenated({1}, x.shape()) : x.shape();
}

/// Refuses at once copies that would need too many blocks. Within a matrix, copies of a ragged one
/// may share blocks, so those are not counted.
void check_copies(std::string_view op, const BlksprsTensor& x, const Shape& counts) {
  const int64_t copies =
      (impl_of(x.layout()).is_ragged() && counts.numel() > 0 ? leading(counts, 2) : counts).numel();
  check_block_count(op, x.layout().block_count() * std::min(copies, kMostBlocks + 1));
}

BlksprsTensor tiled(const BlksprsTensor& x, const Shape& counts,
                    const std::optional<Layout>& target) {
  const OpScope scope("repeat", x);
  check_defined("repeat", "x", x);
  if (counts.size() < x.shape().size()) {
    fail("repeat", "expected a count for each axis of {}, got {}", x.shape(), counts);
  }
  const Shape own = with_rank(x.shape(), counts.size());
  Shape shape = own;
  for (size_t axis = 0; axis < own.size(); ++axis)
    shape[axis] = times("repeat", own[axis], counts[axis]);
  check_extents("repeat", shape);
  if (!target) check_copies("repeat", x, counts);

  // A copy's batch entry is an offset for the source's entry plus one for the copy.
  const Shape strides = contiguous_strides(leading(shape, 2));
  Shape copy_strides = strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) copy_strides[axis] *= own[axis];
  const StridedLoop<1> of_source(leading(own, 2), {strides});
  const StridedLoop<1> of_copy(leading(counts, 2), {copy_strides});
  const int64_t across = counts.back();
  const int64_t down = counts[counts.size() - 2];
  const auto place = [&](const Rectangle& block, const Send& send) {
    for (int64_t copy = 0; copy < counts.numel(); ++copy) {
      send(block,
           {of_source.offsets(block.corner.batch)[0] + of_copy.offsets(copy / across / down)[0],
            block.corner.row + copy / across % down * x.size(-2),
            block.corner.col + copy % across * x.size(-1)});
    }
  };
  return rearranged(
      x, Rearrangement::plan("repeat", Move::repeat, x.layout(),
                             destination_for("repeat", x, shape, target), Sums::backward, place));
}

BlksprsTensor interleaved(const BlksprsTensor& x, int64_t count,
                          const std::optional<Layout>& target) {
  constexpr auto kOp = "repeat_interleave";
  const OpScope scope(kOp, x);
  Shape shape = with_batch_axis(kOp, x);
  shape[shape.size() - 3] = times(kOp, shape[shape.size() - 3], count);
  if (!target) check_copies(kOp, x, {count, 1, 1});
  const auto place = [&](const Rectangle& block, const Send& send) {
    for (int64_t copy = 0; copy < count; ++copy) {
      send(block, {block.corner.batch * count + copy, block.corner.row, block.corner.col});
    }
  };
  return rearranged(
      x, Rearrangement::plan(kOp, Move::interleave, x.layout(),
                             destination_for(kOp, x, shape, target), Sums::backward, place));
}

/// Whether `dim` names x's rows; otherwise it names the columns.
bool names_rows(std::string_view op, const BlksprsTensor& x, int dim) {
  const int axis = axis_of(op, dim, x.shape());
  if (axis < x.dim() - 2)
    fail(op, "expected dim to name the rows or columns of {}, got {}", x.shape(), dim);
  return axis == x.dim() - 2;
}

/// Moves a factor of `parts` from one extent to another.
void move_factor(std::string_view op, int64_t parts, int64_t& from, int64_t& to) {
  check_positive(op, "parts", parts);
  if (from % parts != 0) fail(op, "expected parts that divide the extent {}, got {}", from, parts);
  from /= parts;
  to = times(op, to, parts);
}

}  // namespace

BlksprsTensor onto(std::string_view op, const BlksprsTensor& x, const Layout& target) {
  if (x.layout() == target) return x;
  return rearranged(x, fold(op, target, exactly(x.layout())).reversed());
}

BlksprsTensor folded_onto(const BlksprsTensor& x, const Layout& target) {
  if (x.layout() == target) return x;
  return rearranged(x, fold("backward", x.layout(), exactly(target)));
}

BlksprsTensor folded_to(const BlksprsTensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return rearranged(x, fold("backward", x.layout(), {shape, x.layout().block_size()}));
}

BlksprsTensor transpose(const BlksprsTensor& x) {
  const OpScope scope("transpose", x);
  check_defined("transpose", "x", x);
  const auto kernel = [&] { return backend(x.device()).blocks.transpose(x.values(), x.layout()); };
  return attach_gradient(
      computed_on(x.layout().transposed(), x.values(), kernel), {x},
      [layout = x.layout()](const BlksprsTensor& dy) {
        return SparseGradients{
            sparse_over(layout, backend(dy.device()).blocks.transpose(dy.values(), dy.layout()))};
      });
}

Layout Layout::adaption(const Layout& layout, int block_size) {
  check_defined("Layout::adaption", "layout", layout);
  return fold("Layout::adaption", layout, {layout.shape(), block_size}).target();
}

BlksprsTensor adapt_layout(const BlksprsTensor& x, int block_size) {
  const OpScope scope("adapt_layout", x);
  check_defined("adapt_layout", "x", x);
  if (block_size == x.layout().block_size()) return x;
  return rearranged(x, fold("adapt_layout", x.layout(), {x.shape(), block_size}));
}

BlksprsTensor adapt_layout(const BlksprsTensor& x, const Layout& target) {
  const OpScope scope("adapt_layout", x);
  check_defined("adapt_layout", "x", x);
  check_defined("adapt_layout", "target", target);
  return onto("adapt_layout", x, expanded("adapt_layout", target, x.shape()));
}

BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts) { return tiled(x, counts, {}); }

BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts, const Layout& target) {
  return tiled(x, counts, target);
}

BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count) {
  return interleaved(x, count, {});
}

BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count, const Layout& target) {
  return interleaved(x, count, target);
}

BlksprsTensor split(const BlksprsTensor& x, int64_t parts, int dim) {
  const OpScope scope("split", x);
  Shape shape = with_batch_axis("split", x);
  const bool rows = names_rows("split", x, dim);
  int64_t& extent = shape[shape.size() - (rows ? 2 : 1)];
  move_factor("split", parts, extent, shape[shape.size() - 3]);
  const auto coordinate = rows ? &Place::row : &Place::col;
  const auto length = rows ? &Rectangle::height : &Rectangle::width;
  const auto place = [&](const Rectangle& block, const Send& send) {
    const int64_t end = block.corner.*coordinate + block.*length;
    for (Rectangle part = block; part.corner.*coordinate < end;
         part.corner.*coordinate += part.*length) {
      Place to = part.corner;
      to.batch = to.batch * parts + to.*coordinate / extent;
      to.*coordinate %= extent;
      part.*length = std::min(end - part.corner.*coordinate, extent - to.*coordinate);
      send(part, to);
    }
  };
  return rearranged(x, Rearrangement::plan("split", Move::split, x.layout(),
                                           {shape, x.layout().block_size()}, Sums::never, place));
}

BlksprsTensor merge(const BlksprsTensor& x, int64_t parts, int dim) {
  const OpScope scope("merge", x);
  Shape shape = with_batch_axis("merge", x);
  const bool rows = names_rows("merge", x, dim);
  move_factor("merge", parts, shape[shape.size() - 3], shape[shape.size() - (rows ? 2 : 1)]);
  const auto place = [&](const Rectangle& block, const Send& send) {
    Place to = block.corner;
    (rows ? to.row : to.col) += to.batch % parts * x.size(dim);
    to.batch /= parts;
    send(block, to);
  };
  return rearranged(x, Rearrangement::plan("merge", Move::merge, x.layout(),
                                           {shape, x.layout().block_size()}, Sums::never, place));
}

}  // namespace blksprs

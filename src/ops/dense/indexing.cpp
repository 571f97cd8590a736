#include "blksprs/ops/indexing.hpp"

#include "core/kernels/dense/indexing.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/dense/memory_order.hpp"
#include "ops/dense/no_axes.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

void check_arguments(std::string_view op, const Tensor& x, const Tensor& index) {
  check_defined(op, "the source", x);
  check_integer(op, "the indices", index);
  check_device(op, "the indices", index, x.device());
}

/// `index` is [outer or 1, count, inner or 1], for x split at `axis`.
Tensor gather_along(const char* op, const Tensor& x, int axis, const Tensor& index,
                    const Shape& result) {
  const AxisSplit split = split_at(x.shape(), axis);
  const Tensor source = stacked_at(x, axis);
  return attach_gradient(
      reshaped(backend(x.device()).indexing.gather(op, source, index), result), {x},
      [split, shape = x.shape(), index = Saved(index)](const Tensor& dy) {
        const Tensor values = reshaped(dy, {split.outer, index.get().size(1), split.inner});
        const auto& kernels = backend(dy.device()).indexing;
        return Gradients{
            reshaped(kernels.scatter_add(nullptr, values, index.get(), split.extent), shape)};
      });
}

/// Replaces `axis` with all the axes of `index`.
Tensor select_along(const char* op, const Tensor& x, int axis, const Tensor& index) {
  const Shape before(x.shape().begin(), x.shape().begin() + axis);
  const Shape after(x.shape().begin() + axis + 1, x.shape().end());
  return gather_along(op, x, axis, reshaped(index, {1, index.numel(), 1}),
                      concatenated(concatenated(before, index.shape()), after));
}

/// The part of x that an index of its rank reaches along the other axes.
Tensor reached_by(std::string_view op, Tensor x, int axis, const Tensor& index) {
  const Shape shape = x.shape();
  for (int other = 0; other < x.dim(); ++other) {
    if (index.dim() != x.dim() || (other != axis && index.size(other) > x.size(other)))
      fail(op, "expected indices within {} on every axis but {}, got {}", shape, axis,
           index.shape());
    if (other != axis && index.size(other) < x.size(other))
      x = x.slice(other, 0, index.size(other));
  }
  return x;
}

void check_source(std::string_view op, const Tensor& source, const Shape& shape, const Tensor& x) {
  check_shape(op, "source", source, shape);
  check_dtype(op, "source", source, x.dtype());
  check_device(op, "source", source, x.device());
}

/// For a source with an entry along `dim` for each of a vector of indices. Returns that axis.
int checked_entries(std::string_view op, const Tensor& x, int dim, const Tensor& index,
                    const Tensor& source) {
  if (index.dim() > 1) fail(op, "expected a vector of indices, got {}", index.shape());
  const int axis = axis_of(op, dim, x.shape());
  Shape shape = x.shape();
  shape[axis] = index.numel();
  check_source(op, source, shape, x);
  return axis;
}

/// Calls `write` on the stacked target, or else on a copy that then replaces it.
template <class Write>
void write_stacked(const Tensor& target, int axis, Write write) {
  const Tensor stack = stacked_at(target, axis);
  write(stack);
  if (stack.data<void>() != target.data<void>()) copy_into(target, reshaped(stack, target.shape()));
}

/// A copy of x with the source written or added, unrecorded.
Tensor scattered(const char* op, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& source, bool adds) {
  const auto& kernels = backend(x.device()).indexing;
  const Tensor values = stacked_at(source, axis);
  const Tensor places = stacked_at(index, axis);
  const Tensor part = reached_by(op, x.detach(), axis, index);
  Tensor sums =
      adds ? reshaped(kernels.scatter_add(op, values, places, x.size(axis), stacked_at(part, axis)),
                      part.shape())
           : Tensor();
  if (adds && sums.shape() == x.shape()) return sums;
  Tensor out = copy_of(x, x.dtype());
  const Tensor target = reached_by(op, out, axis, index);
  if (adds) {
    copy_into(target, sums);
  } else {
    write_stacked(target, axis,
                  [&](const Tensor& stack) { kernels.scatter(op, stack, values, places); });
  }
  return out;
}

Tensor repeated(double value, const Tensor& like, const Shape& shape) {
  return filled({}, value, like.dtype(), like.device()).expand(shape);
}

Tensor scatter_op(const char* op, const Tensor& x, int dim, const Tensor& index,
                  const Operand& given, bool adds) {
  const OpScope scope(op, x, index, given);
  check_arguments(op, x, index);
  if (adds && x.dtype() == DType::boolean) fail(op, "expected a numeric tensor, got boolean");
  if (given.is_number()) check_representable(op, given.number(), x.dtype());
  const Tensor source =
      given.is_number() ? repeated(given.number(), x, index.shape()) : given.tensor();
  check_source(op, source, index.shape(), x);
  if (x.dim() == 0)
    return scatter_op(op, as_vector(op, x, dim), 0, index.flatten(), source.flatten(), adds)
        .reshape({});
  const int axis = axis_of(op, dim, x.shape());
  reached_by(op, x.detach(), axis, index);
  return attach_gradient(
      scattered(op, x, axis, index, source, adds), {x, source},
      [=, index = Saved(index), x_learns = x.requires_grad(),
       source_learns = source.requires_grad()](const Tensor& dy) {
        const Tensor places = index.get();
        const bool clears = x_learns && !adds;
        return Gradients{
            clears ? scattered(op, dy, axis, places, repeated(0, dy, places.shape()), false) : dy,
            source_learns ? gather(dy, axis, places) : Tensor()};
      });
}

}  // namespace

Tensor embedding(const Tensor& weight, const Tensor& ids) {
  const OpScope scope("embedding", weight, ids);
  check_arguments("embedding", weight, ids);
  if (weight.dim() != 2) {
    fail("embedding", "expected weight [count, width], got {}", weight.shape());
  }
  return select_along("embedding", weight, 0, ids);
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  const OpScope scope("index_select", x, index);
  check_arguments("index_select", x, index);
  if (index.dim() > 1) fail("index_select", "expected a vector of indices, got {}", index.shape());
  if (x.dim() == 0) {
    check_shape("index_select", "the indices", index.flatten(), {1});
    return index_select(as_vector("index_select", x, dim), 0, index).reshape({});
  }
  return select_along("index_select", x, axis_of("index_select", dim, x.shape()), index.flatten());
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const OpScope scope("gather", x, index);
  check_arguments("gather", x, index);
  if (x.dim() == 0) return gather(as_vector("gather", x, dim), 0, index);
  if (x.dim() == 1 && index.dim() == 0) return gather(x, dim, index.flatten()).reshape({});
  const int axis = axis_of("gather", dim, x.shape());
  const Tensor source = reached_by("gather", x, axis, index);
  if (const MemoryOrder order(source);
      !source.is_contiguous() && order.differs() && 4 * index.numel() < source.numel())
    return order.undone(gather(order.of(source), order.place_of(axis), order.of(index)))
        .contiguous();
  return gather_along("gather", source, axis, stacked_at(index, axis), index.shape());
}

Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  constexpr auto kOp = "index_add";
  const OpScope scope(kOp, x, index, source);
  check_arguments(kOp, x, index);
  if (x.dtype() == DType::boolean) fail(kOp, "expected a numeric tensor, got boolean");
  if (x.dim() == 0) {
    check_shape(kOp, "source", source, {});
    return index_add(as_vector(kOp, x, dim), 0, index, source.flatten()).reshape({});
  }
  const int axis = checked_entries(kOp, x, dim, index, source);
  const Tensor sums = backend(x.device())
                          .indexing.scatter_add(kOp, stacked_at(source, axis),
                                                reshaped(index, {1, index.numel(), 1}),
                                                x.size(axis), stacked_at(x, axis));
  return attach_gradient(
      reshaped(sums, x.shape()), {x, source},
      [axis, index = Saved(index), learns = source.requires_grad()](const Tensor& dy) {
        return Gradients{dy, learns ? index_select(dy, axis, index.get()) : Tensor()};
      });
}

template <class>
Tensor scatter(const Tensor& x, int dim, const Tensor& index, const Operand& source) {
  return scatter_op("scatter", x, dim, index, source, false);
}
template BLKSPRS_EXPORTED Tensor scatter(const Tensor&, int, const Tensor&, const Operand&);

template <class>
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Operand& source) {
  return scatter_op("scatter_add", x, dim, index, source, true);
}
template BLKSPRS_EXPORTED Tensor scatter_add(const Tensor&, int, const Tensor&, const Operand&);

template <class>
Tensor one_hot(const Tensor& ids, int64_t classes) {
  constexpr auto kOp = "one_hot";
  const OpScope scope(kOp, ids);
  check_integer(kOp, "ids", ids);
  check_positive(kOp, "classes", classes);
  const Shape rows{ids.numel(), 1, 1};
  Tensor out = filled(concatenated(ids.shape(), {classes}), 0, DType::i64, ids.device());
  backend(ids.device())
      .indexing.scatter(kOp, stacked_at(out, ids.dim()), repeated(1, out, rows),
                        reshaped(ids, rows));
  return out;
}
template BLKSPRS_EXPORTED Tensor one_hot(const Tensor&, int64_t);

Tensor& Tensor::index_copy_(int dim, const Tensor& index, const Tensor& source) & {
  constexpr auto kOp = "index_copy_";
  const OpScope scope(kOp, *this, index, source);
  check_writable(kOp, *this);
  check_arguments(kOp, *this, index);
  const int axis = checked_entries(kOp, *this, dim, index, source);
  check_unrecorded(kOp, "the source", source);
  const auto apart = [&](const Tensor& x) {
    return may_overlap(*this, x) ? copy_of(x, x.dtype()) : x;
  };
  write_stacked(*this, axis, [&](const Tensor& stack) {
    backend(device()).indexing.scatter(kOp, stack, stacked_at(apart(source), axis),
                                       reshaped(apart(index), {1, index.numel(), 1}));
  });
  mark_changed(*this);
  return *this;
}

}  // namespace blksprs

// Conversions, and the ops that move a sparse tensor's elements.
#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

using Move = std::function<Tensor(const Tensor&)>;

/// Adds an op that moves elements as `move` does. Its result has the blocks of `target` or, without
/// one, those that x's stored elements reach.
Value moved(Builder& g, const std::string& name, const Value& x, const Function& op,
            const Move& move, const Layout& target = {}) {
  const Tensor reached = move(stored(x.layout()));
  return g.add(
      {target.defined() ? name + ", onto a layout" : name,
       {x},
       op,
       [=](Args a) { return move(a[0]); },
       target.defined() ? for_batch(target, reached.shape()) : covering(reached, x.block_size())});
}

Layout maybe_target(Builder& g, const Shape& shape) {
  return g.percent(40) ? g.layout_serving(shape, g.any_block_size_for(shape)) : Layout();
}

Tensor unmoved(const Tensor& x) { return x; }

/// A tensor without a batch axis counts as a batch of 1.
Tensor batched(const Tensor& x) { return x.dim() == 2 ? x.unsqueeze(0) : x; }

Value sparsified(Builder& g, const Value& x) {
  const Layout layout = g.layout_serving(x.shape(), g.block_size_for(x.shape()));
  const auto convert = layout.is_row_striped() ? to_sparse_row_striped : to_sparse;
  return g.add({"to_sparse",
                {x},
                [=](Args a) { return convert(a[0], layout); },
                [](Args a) { return a[0]; },
                for_batch(layout, x.shape())});
}

Value densified(Builder& g, const Value& x) {
  const double fill = g.one_of({0.0, 0.0, -1.25});
  const auto convert = x.layout().is_row_striped() ? to_dense_row_striped : to_dense;
  return g.add({formatted("to_dense, fill {}", fill),
                {x},
                [=](Args a) { return convert(a.sparse(0), fill); },
                [=, present = stored(x.layout())](Args a) { return where(present, a[0], fill); }});
}

/// A dense op on the blocks, which writes into the padding and sends a gradient there.
Value through_values(Builder& g, const Value& x) {
  return g.add(
      {"exp of values()",
       {x},
       [](Args a) { return BlksprsTensor(a.sparse(0).layout(), exp(a.sparse(0).values())); },
       [](Args a) { return exp(a[0]); },
       x.layout()});
}

Value through_bsr(Builder& g, const Value& x) {
  return moved(
      g, "from_bsr of to_bsr", x,
      [](Args a) { return from_bsr(to_bsr(a.sparse(0)), a.sparse(0).shape()); }, unmoved);
}

Value through_host(Builder& g, const Value& x) {
  return map(g, "to the CPU and back", x,
             [](const auto& y) { return y.to(Device::cpu()).to(y.device()); });
}

Value transposed(Builder& g, const Value& x) {
  return moved(
      g, "transpose", x, [](Args a) { return transpose(a.sparse(0)); },
      [](const Tensor& y) { return y.transpose(-2, -1); });
}

Value rebatched(Builder& g, const Value& x) {
  const int64_t count = batch_of(x.shape()).numel();
  const bool flat = g.percent(50);
  const Shape shape = matrices(flat ? Shape{count} : Shape{1, count}, x.size(-2), x.size(-1));
  return moved(
      g, flat ? "flatten_batch" : "reshape", x,
      [=](Args a) { return flat ? a.sparse(0).flatten_batch() : a.sparse(0).reshape(shape); },
      [=](const Tensor& y) { return y.reshape(shape); });
}

Value adapted(Builder& g, const Value& x) {
  const int size = g.any_block_size_for(x.shape());
  if (g.percent(50)) {
    return moved(
        g, "adapt_layout by size", x, [=](Args a) { return adapt_layout(a.sparse(0), size); },
        unmoved, covering(stored(x.layout()), size));
  }
  const Layout target = g.layout_serving(x.shape(), size);
  return moved(
      g, "adapt_layout", x, [=](Args a) { return adapt_layout(a.sparse(0), target); }, unmoved,
      target);
}

int64_t copies(Builder& g) { return g.percent(5) ? 0 : g.between(1, 3); }

/// The positions 0, 1, ... of `count` copies of an axis, in turn or each position at once.
Tensor copied_positions(int64_t extent, int64_t count, bool interleaved) {
  const Tensor positions = Tensor::arange(extent, DType::i64).expand({count, extent});
  return (interleaved ? positions.transpose(0, 1) : positions).flatten();
}

Value repeated(Builder& g, const Value& x) {
  Shape counts(x.dim() + (g.percent(20) ? 1 : 0), 1);
  for (int axes = 0; axes < 2; ++axes) {
    const int64_t axis = g.below(std::ssize(counts));
    counts[axis] = axes == 0 ? copies(g) : g.between(1, 2);
  }
  const auto move = [=](Tensor y) {
    if (y.dim() < std::ssize(counts)) y = y.unsqueeze(0);
    for (int dim = 0; dim < y.dim(); ++dim)
      y = index_select(y, dim, copied_positions(y.size(dim), counts[dim], false));
    return y;
  };
  const Layout target = maybe_target(g, move(stored(x.layout())).shape());
  const auto op = [=](Args a) {
    return target.defined() ? repeat(a.sparse(0), counts, target) : repeat(a.sparse(0), counts);
  };
  return moved(g, formatted("repeat {}", counts), x, op, move, target);
}

Value interleaved(Builder& g, const Value& x) {
  const int64_t count = copies(g);
  const auto move = [=](const Tensor& y) {
    return index_select(batched(y), -3, copied_positions(batched(y).size(-3), count, true));
  };
  const Layout target = maybe_target(g, move(stored(x.layout())).shape());
  const auto op = [=](Args a) {
    return target.defined() ? repeat_interleave(a.sparse(0), count, target)
                            : repeat_interleave(a.sparse(0), count);
  };
  return moved(g, formatted("repeat_interleave {}", count), x, op, move, target);
}

/// A small divisor of `extent`, above 1 if there is one.
int64_t parts_of(Builder& g, int64_t extent) {
  std::vector<int64_t> divisors;
  for (int64_t parts = 2; parts <= 5; ++parts) {
    if (extent % parts == 0) divisors.push_back(parts);
  }
  return divisors.empty() ? 1 : g.one_of(divisors);
}

Value split_up(Builder& g, const Value& x) {
  const int dim = g.one_of({-1, -2});
  const int64_t parts = parts_of(g, x.size(dim));
  const auto move = [=](const Tensor& y) {
    const std::vector<int64_t> sizes(parts, y.size(dim) / parts);
    return stack(split_with_sizes(batched(y), sizes, dim), -3).flatten(-4, -3);
  };
  return moved(
      g, formatted("split {} in {}", dim, parts), x,
      [=](Args a) { return split(a.sparse(0), parts, dim); }, move);
}

Value merged(Builder& g, const Value& x) {
  const int dim = g.one_of({-1, -2});
  const int64_t parts = parts_of(g, x.dim() == 2 ? 1 : x.size(-3));
  const auto move = [=](const Tensor& y) {
    Shape shape = with_extent(batched(y).shape(), -3, batched(y).size(-3) / parts);
    shape.insert(shape.end() - 2, parts);
    return cat(unbind(y.reshape(shape), -3), dim);
  };
  return moved(
      g, formatted("merge {} along {}", parts, dim), x,
      [=](Args a) { return merge(a.sparse(0), parts, dim); }, move);
}

bool is_one_sparse_matrix(const Value& x) { return x.is_sparse() && x.dim() == 2; }
bool is_small_sparse(const Value& x) { return x.is_sparse() && x.shape().numel() <= 20000; }

}  // namespace

Recipes block_recipes() {
  return {{8, is_dense_matrix, sparsified}, {3, is_sparse, densified},
          {1, is_sparse, through_values},   {1, is_one_sparse_matrix, through_bsr},
          {1, is_anything, through_host},   {3, is_sparse, transposed},
          {1, is_sparse, rebatched},        {3, is_sparse, adapted},
          {2, is_small_sparse, repeated},   {2, is_small_sparse, interleaved},
          {2, is_sparse, split_up},         {2, is_sparse, merged}};
}

}  // namespace blksprs::testing::graphs

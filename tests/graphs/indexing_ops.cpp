// Gather and scatter, dense and sparse.
#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

/// An extent near this one.
int64_t resized(Builder& g, int64_t extent) { return g.between(extent / 2, extent + 2); }

/// The shape of indices along `dim`: within x's on the other axes.
Shape index_shape(Builder& g, const Value& x, int dim) {
  Shape shape = x.shape();
  for (int64_t& extent : shape) extent = g.percent(20) ? g.between(1, extent) : extent;
  return with_extent(shape, dim, resized(g, x.size(dim)));
}

Value dense_indexed(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  if (g.percent(30)) {
    const Value index = g.input(g.indices(index_shape(g, x, dim), x.size(dim)));
    return g.add(
        {formatted("gather {}", dim), {x, index}, [=](Args a) { return gather(a[0], dim, a[1]); }});
  }
  if (x.dim() == 2 && g.percent(50)) {
    const Value ids = g.input(g.indices({2, resized(g, x.size(0) / 2)}, x.size(0)));
    return g.add({"embedding", {x, ids}, [](Args a) { return embedding(a[0], a[1]); }});
  }
  const Value index = g.input(g.indices({resized(g, x.size(dim))}, x.size(dim)));
  if (g.percent(50)) {
    return g.add({formatted("index_select {}", dim), {x, index}, [=](Args a) {
                    return index_select(a[0], dim, a[1]);
                  }});
  }
  return g.add({formatted("index_add {}", dim),
                {x, index, g.dense(with_extent(x.shape(), dim, index.size(0)))},
                [=](Args a) { return index_add(a[0], dim, a[1], a[2]); }});
}

/// Sparse indices, and the row-major position that each of their elements addresses.
struct Addresses {
  std::vector<Value> indices;
  Tensor positions;
};

Addresses along(Builder& g, const Layout& from, int dim, const Shape& to) {
  const Tensor all = Tensor::arange(to.numel(), DType::i64).reshape(to);
  const Tensor index = g.indices(from.shape(), all.size(dim));
  return {{g.input(to_sparse(index, from))}, gather(all, dim, index).flatten()};
}

Addresses anywhere(Builder& g, const Layout& from, const Shape& to) {
  Addresses addresses{{}, Tensor::zeros({}, DType::i64)};
  for (const int64_t extent : {batch_of(to).numel(), to.end()[-2], to.back()}) {
    const Tensor index = g.indices(from.shape(), extent);
    addresses.indices.push_back(g.input(to_sparse(index, from)));
    addresses.positions = addresses.positions * extent + index.flatten();
  }
  return addresses;
}

std::vector<Value> before(const Value& x, std::vector<Value> indices) {
  indices.insert(indices.begin(), x);
  return indices;
}

Value gathered(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const Shape shape = index_shape(g, x, dim);
  const Layout from = g.layout(shape, g.percent(70) ? x.block_size() : g.any_block_size_for(shape));
  const bool mdi = g.percent(30);
  const Addresses at = mdi ? anywhere(g, from, x.shape()) : along(g, from, dim, x.shape());
  const auto op = [=](Args a) {
    return mdi ? gather_mdi(a.sparse(0), a.sparse(1), a.sparse(2), a.sparse(3))
               : gather(a.sparse(0), dim, a.sparse(1));
  };
  return g.add(
      {mdi ? "gather_mdi" : formatted("gather {}", dim), before(x, at.indices), op,
       [=](Args a) { return index_select(a[0].flatten(), 0, at.positions).reshape(shape); }, from});
}

/// Whether each stored element is the last in storage order to address its position.
Tensor last_to_arrive(const Layout& from, const Tensor& positions, int64_t position_count) {
  const Tensor order = storage_order(from);
  Tensor latest = Tensor::zeros({position_count}, DType::i64);
  const int64_t* turn = order.data<int64_t>();
  auto* const latest_at = latest.data<int64_t>();
  for (const int64_t position : positions.to_vector<int64_t>())
    latest_at[position] = std::max(latest_at[position], *turn++);
  return index_select(latest, 0, positions) == order.flatten();
}

Value scattered(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const Shape shape = with_extent(x.shape(), dim, 1 + resized(g, x.size(dim) - 1));
  const Layout to = g.layout(shape, g.percent(70) ? x.block_size() : g.any_block_size_for(shape));
  const bool mdi = g.percent(30);
  const bool sums = g.percent(50);
  const Addresses at = mdi ? anywhere(g, x.layout(), shape) : along(g, x.layout(), dim, shape);
  const auto op = [=](Args a) {
    if (!mdi && sums) return scatter_reduce(a.sparse(0), dim, a.sparse(1), to);
    if (!mdi) return scatter(a.sparse(0), dim, a.sparse(1), to);
    return (sums ? scatter_reduce_mdi : scatter_mdi)(a.sparse(0), a.sparse(1), a.sparse(2),
                                                     a.sparse(3), to);
  };
  const Tensor wins = sums ? Tensor() : last_to_arrive(x.layout(), at.positions, shape.numel());
  const auto twin = [=](Args a) {
    const Tensor source = sums ? a[0].flatten() : where(wins, a[0].flatten(), 0);
    return index_add(Tensor::zeros({shape.numel()}, DType::f64), 0, at.positions, source)
        .reshape(shape);
  };
  const std::string name = sums ? "scatter_reduce" : "scatter";
  return g.add(
      {mdi ? name + "_mdi" : formatted("{} {}", name, dim), before(x, at.indices), op, twin, to});
}

bool has_dense_elements(const Value& x) { return is_dense_with_axes(x) && !x.is_empty(); }
bool has_sparse_elements(const Value& x) { return x.is_sparse() && !x.is_empty(); }

}  // namespace

Recipes indexing_recipes() {
  return {{3, has_dense_elements, dense_indexed},
          {3, has_sparse_elements, gathered},
          {4, has_sparse_elements, scattered}};
}

}  // namespace blksprs::testing::graphs

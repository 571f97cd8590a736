// Views of dense tensors, joining and splitting.
#include <numeric>

#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

Value permuted(Builder& g, const Value& x) {
  if (g.percent(60)) {
    const int first = g.dim(x.dim());
    const int second = g.dim(x.dim());
    return g.add({formatted("transpose {} {}", first, second), {x}, [=](Args a) {
                    return a[0].transpose(first, second);
                  }});
  }
  std::vector<int> dims(x.dim());
  std::iota(dims.begin(), dims.end(), 0);
  for (int n = 1; n < x.dim(); ++n) std::swap(dims[n], dims[g.below(n + 1)]);
  return g.add(
      {formatted("permute {}", Shape(dims)), {x}, [=](Args a) { return a[0].permute(dims); }});
}

Value sliced(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const int64_t begin = g.between(0, x.size(dim) / 2);
  if (!x.is_empty() && g.percent(25)) {
    return g.add({formatted("select {} at {}", dim, begin), {x}, [=](Args a) {
                    return a[0].select(dim, begin);
                  }});
  }
  const int64_t end = g.between(x.size(dim) / 2, x.size(dim) + 1);
  return g.add({formatted("slice {} from {} to {}", dim, begin, end), {x}, [=](Args a) {
                  return a[0].slice(dim, begin, end);
                }});
}

Value expanded(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim() + 1);
  const Value y =
      g.add({formatted("unsqueeze {}", dim), {x}, [=](Args a) { return a[0].unsqueeze(dim); }});
  const Shape shape = with_extent(y.shape(), dim, g.between(1, 3));
  return g.add({"expand", {y}, [=](Args a) { return a[0].expand(shape); }});
}

Value reshaped(Builder& g, const Value& x) {
  const int dim = static_cast<int>(g.below(x.dim()));
  if (x.size(dim) == 1)
    return g.add({formatted("squeeze {}", dim), {x}, [=](Args a) { return a[0].squeeze(dim); }});
  if (x.size(dim) % 2 == 0 && g.percent(60)) {
    Shape shape = with_extent(x.shape(), dim, x.size(dim) / 2);
    shape.insert(shape.begin() + dim, 2);
    return g.add({"reshape", {x}, [=](Args a) { return a[0].reshape(shape); }});
  }
  return g.add(
      {formatted("flatten to {}", dim), {x}, [=](Args a) { return a[0].flatten(0, dim); }});
}

Value copied(Builder& g, const Value& x) {
  if (g.percent(50)) return g.add({"contiguous", {x}, [](Args a) { return a[0].contiguous(); }});
  return g.add({"clone", {x}, [](Args a) { return a[0].clone(); }});
}

Value joined(Builder& g, const Value& x) {
  if (x.dim() == 0 || g.percent(30)) {
    const int dim = g.dim(x.dim() + 1);
    return g.add({formatted("stack {}", dim), {x, g.dense(x.shape())}, [=](Args a) {
                    return stack({a[0], a[1]}, dim);
                  }});
  }
  const int dim = g.dim(x.dim());
  const Value y = g.dense(with_extent(x.shape(), dim, g.between(0, x.size(dim))));
  return g.add({formatted("cat {}", dim), {y, x}, [=](Args a) { return cat({a[0], a[1]}, dim); }});
}

/// Ops with several results, some of which go unused or change places.
Value parted(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const int64_t extent = x.size(dim);
  if (extent > 0 && extent < 8 && g.percent(50)) {
    return g.add({formatted("unbind {}, first times last", dim), {x}, [=](Args a) {
                    const std::vector<Tensor> parts = unbind(a[0], dim);
                    return parts.front() * parts.back();
                  }});
  }
  if (g.percent(50)) {
    return g.add({formatted("last of 3 chunks along {}", dim), {x}, [=](Args a) {
                    return chunk(a[0], 3, dim).back();
                  }});
  }
  const int64_t cut = g.between(0, extent);
  return g.add(
      {formatted("split {} at {} and swap", dim, cut), {x}, [=](Args a) {
         const std::vector<Tensor> parts = split_with_sizes(a[0], {cut, extent - cut}, dim);
         return cat({parts[1], parts[0]}, dim);
       }});
}

/// A group of one changes nothing, so this tries the collectives on every kind of view.
Value sent_round(Builder& g, const Value& x) {
  const int split = g.dim(x.dim());
  const int join = g.dim(x.dim());
  return g.add({formatted("collectives along {} and {}", split, join),
                {x},
                [=](Args a) {
                  using namespace distributed;
                  const ProcessGroup group;
                  return all_gather(group, all_to_all(group, broadcast(group, a[0]), split, join),
                                    split);
                },
                [](Args a) { return a[0].clone(); }});
}

}  // namespace

Recipes shape_recipes() {
  return {{3, is_dense_matrix, permuted},  {3, is_dense_with_axes, sliced},
          {2, is_dense, expanded},         {2, is_dense_with_axes, reshaped},
          {1, is_dense, copied},           {2, is_dense, joined},
          {2, is_dense_with_axes, parted}, {1, is_dense_with_axes, sent_round}};
}

}  // namespace blksprs::testing::graphs

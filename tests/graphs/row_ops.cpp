// Reductions, softmax and norms, dense and sparse.
#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

struct Reducer {
  const char* name;
  Tensor (*all)(const Tensor&);
  Tensor (*along)(const Tensor&, int, bool);
};

Value reduced(Builder& g, const Value& x) {
  const auto f =
      x.is_empty()
          ? Reducer{"sum", sum, sum}
          : g.one_of<Reducer>(
                {{"sum", sum, sum}, {"mean", mean, mean}, {"max", max, amax}, {"min", min, amin}});
  if (x.dim() == 0 || g.percent(15))
    return g.add({f.name, {x}, [=](Args a) { return f.all(a[0]); }});
  const int dim = g.dim(x.dim());
  const bool keepdim = g.percent(50);
  return g.add({formatted("{} along {}", f.name, dim), {x}, [=](Args a) {
                  return f.along(a[0], dim, keepdim);
                }});
}

Value summed_to_size(Builder& g, const Value& x) {
  const Shape shape = g.broadcasting_to(x.shape());
  return g.add({"sum_to_size", {x}, [=](Args a) { return sum_to_size(a[0], shape); }});
}

Value running_sums(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  return g.add({formatted("cumsum {}", dim), {x}, [=](Args a) { return cumsum(a[0], dim); }});
}

Value shifted(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const int64_t shift = g.between(-3, 3);
  if (g.percent(35))
    return g.add({formatted("roll {} along {}", shift, dim), {x}, [=](Args a) {
                    return roll(a[0], shift, dim);
                  }});
  if (g.percent(50))
    return g.add({formatted("flip {}", dim), {x}, [=](Args a) { return flip(a[0], dim); }});
  return g.add({"pad", {x}, [=](Args a) { return pad(a[0], {shift + 3, 1}, 0.5); }});
}

Value extremes(Builder& g, const Value& x) {
  const int dim = g.dim(x.dim());
  const int64_t k = g.between(0, std::min<int64_t>(x.size(dim), 8));
  const bool largest = g.percent(50);
  return g.add({formatted("topk along {}, largest {}", dim, largest), {x}, [=](Args a) {
                  return topk(a[0], k, dim, largest).values;
                }});
}

Value sparse_reduced(Builder& g, const Value& x) {
  if (g.percent(15)) {
    return g.add(
        {"sum", {x}, [](Args a) { return sum(a.sparse(0)); }, [](Args a) { return sum(a[0]); }});
  }
  if (g.percent(50)) {
    return g.add({"row_wise_sum",
                  {x},
                  [](Args a) { return row_wise_sum(a.sparse(0)); },
                  [](Args a) { return sum(a[0], -1, true); }});
  }
  const auto twin = [present = stored(x.layout())](Args a) {
    const Tensor nothing = Tensor::full(with_extent(a[0].shape(), -1, 1), -kInfinity, DType::f64);
    return amax(cat({where(present, a[0], -kInfinity), nothing}, -1), -1, true);
  };
  return g.add({"row_wise_max", {x}, [](Args a) { return row_wise_max(a.sparse(0)); }, twin});
}

Value with_column(Builder& g, const Value& x) {
  const bool adds = g.percent(50);
  return g.add({adds ? "row_wise_add" : "row_wise_sub",
                {x, g.dense(g.serving(with_extent(x.shape(), -1, 1)))},
                [=](Args a) { return (adds ? row_wise_add : row_wise_sub)(a.sparse(0), a[1]); },
                [=](Args a) { return adds ? a[0] + a[1] : a[0] - a[1]; },
                x.layout()});
}

Value dense_softmax(Builder& g, const Value& x) {
  const int dim = g.percent(60) ? -1 : g.dim(x.dim());
  const auto hidden = [&] {
    const Value mask = g.input(g.flags(g.broadcasting_to(x.shape()), 40));
    return g.add({"masked_fill with -∞", {x, mask}, [](Args a) {
                    return masked_fill(a[0], a[1], -kInfinity);
                  }});
  };
  return g.add({formatted("softmax {}", dim),
                {g.percent(30) ? hidden() : x},
                [=](Args a) { return softmax(a[0], dim); },
                [=](Args a) {
                  return softmax_formula(a[0].transpose(dim, -1), a.rounded).transpose(dim, -1);
                }});
}

/// Like the softmax's, its gradient is a difference, with one side from the rounded result.
Tensor log_softmax_formula(const Tensor& x, Rounding rounded) {
  const Exponentials parts(x, rounded);
  const Tensor shift = (parts.peak + log(parts.total)).detach();
  const Tensor logarithms = x - shift;
  return logarithms - log(rounded(sum(exp(rounded(logarithms)), -1, true)));
}

Value dense_log_softmax(Builder& g, const Value& x) {
  const int dim = g.percent(60) ? -1 : g.dim(x.dim());
  return g.add({formatted("log_softmax {}", dim),
                {x},
                [=](Args a) { return log_softmax(a[0], dim); },
                [=](Args a) {
                  return log_softmax_formula(a[0].transpose(dim, -1), a.rounded).transpose(dim, -1);
                }});
}

Value loss(Builder& g, const Value& x) {
  Shape rows = x.shape();
  rows.pop_back();
  const Value targets = g.input(g.indices(rows, x.size(-1)));
  const CrossEntropyOptions options{g.one_of({-100, 0}),
                                    g.one_of({Reduction::mean, Reduction::sum, Reduction::none})};
  const auto twin = [=](Args a) {
    const Tensor counts = a[1] != options.ignore_index;
    const Tensor picked = gather(log_softmax_formula(a[0], a.rounded), -1, a[1].unsqueeze(-1));
    Tensor losses = where(counts, -picked.squeeze(-1), 0);
    if (options.reduction == Reduction::none) return losses;
    return sum(losses) /
           (options.reduction == Reduction::sum ? 1 : std::max(sum(counts).item<int>(), 1));
  };
  return g.add({formatted("cross_entropy, ignoring {}, reduction {}", options.ignore_index,
                          static_cast<int>(options.reduction)),
                {x, targets},
                [=](Args a) { return cross_entropy(a[0], a[1], options); },
                twin});
}

Value sparse_softmax(Builder& g, const Value& x) {
  const Expected under = g.percent(50) ? pattern_for(g, x.shape()) : Expected();
  const bool has_pattern = under.pattern.defined();
  const Tensor visible = has_pattern ? stored(x.layout()) & under.mask : stored(x.layout());
  return g.add(
      {has_pattern ? "softmax under a pattern" : "softmax",
       {x},
       [=](Args a) {
         return has_pattern ? softmax(a.sparse(0), under.pattern) : softmax(a.sparse(0));
       },
       [=](Args a) { return softmax_formula(where(visible, a[0], -kInfinity), a.rounded); },
       x.layout()});
}

/// Subtracting the mean may cancel, and so may the gradient's terms through the mean and the scale.
Tensor norm_formula(Args x, bool centred, double eps) {
  const auto row_mean = [&](const Tensor& y) {
    return x.rounded(sum(y, -1, true) / std::max<int64_t>(y.size(-1), 1));
  };
  Tensor y = centred ? x[0] - row_mean(x[0]) : x[0];
  y = y / sqrt(row_mean(y * y) + eps);
  if (x[1].defined()) y = y * x[1];
  return x[2].defined() ? y + x[2] : y;
}

Value normalized(Builder& g, const Value& x) {
  const bool centred = g.percent(60);
  const double eps = g.one_of({1e-5, 1e-2});
  const auto op = [=](Args a) {
    const auto norm = [&](const auto& y) -> AnyTensor {
      return centred ? layer_norm(y, a[1], a[2], eps) : rms_norm(y, a[1], eps);
    };
    return a.list[0].is_sparse() ? norm(a.sparse(0)) : norm(a[0]);
  };
  const Shape width{x.size(-1)};
  return g.add({formatted("{}, eps {}", centred ? "layer_norm" : "rms_norm", eps),
                {x, g.optional(width), centred ? g.optional(width) : Value()},
                op,
                [=](Args a) { return norm_formula(a, centred, eps); },
                x.layout()});
}

Value row_wise(Builder& g, const Value& x) {
  return g.add({"apply_row_wise of cumsum",
                {x},
                [](Args a) {
                  return apply_row_wise(a.sparse(0), [](const Tensor& y) { return cumsum(y); });
                },
                [](Args a) { return cumsum(a[0]); },
                x.layout()});
}

bool has_classes(const Value& x) { return is_dense_with_axes(x) && x.size(-1) > 0; }

}  // namespace

Recipes row_recipes() {
  return {{3, is_dense, reduced},
          {1, is_dense, summed_to_size},
          {1, is_dense_with_axes, running_sums},
          {1, is_dense_with_axes, extremes},
          {1, is_dense_with_axes, shifted},
          {3, is_sparse, sparse_reduced},
          {1, is_sparse, with_column},
          {2, is_dense_with_axes, dense_softmax},
          {1, is_dense_with_axes, dense_log_softmax},
          {1, has_classes, loss},
          {4, is_sparse, sparse_softmax},
          {3, has_axes, normalized},
          {1, is_sparse, row_wise}};
}

}  // namespace blksprs::testing::graphs

#include "graphs/attention_trials.hpp"

#include <cfloat>

#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

/// Gradients pass as if nothing had changed, so that one at a poisoned place shows.
Tensor poisoned(const Tensor& x, const Tensor& places, double poison) {
  return attach_gradient(where(places.to(x.device()), poison, x.detach()), {x},
                         [](const Tensor& dy) { return std::vector{dy}; });
}

/// `places` broadcasts to x's shape.
AnyTensor poisoned(const AnyTensor& x, const Tensor& places, double poison) {
  if (!x.is_sparse()) return poisoned(x.dense(), places, poison);
  const Layout layout = x.sparse().layout();
  return BlksprsTensor(
      layout, poisoned(x.values(), to_sparse(places.expand(x.shape()), layout).values(), poison));
}

Tensor with_poisoned_gradient(const Tensor& x, const Tensor& places, double poison) {
  return attach_gradient(x.detach(), {x}, [=](const Tensor& dy) {
    return std::vector{where(places.to(dy.device()), poison, dy)};
  });
}

/// Gives the op and its twin the operands as `change` leaves them.
Step with_operands(Step step, const std::function<void(Operands&)>& change) {
  for (Function* f : {&step.op, &step.twin}) {
    *f = [change, inner = *f](Operands x) {
      change(x);
      return inner(x);
    };
  }
  return step;
}

}  // namespace

Step with_hidden_poison(Builder& g, Step step, const Tensor& visible) {
  const auto poison = g.one_of<double>({NAN, NAN, kInfinity, -kInfinity});
  const Tensor counts = visible.to(DType::f64);
  const Tensor idle_queries = sum(counts, -1, true) == 0;
  const Shape keys = with_extent(step.operands[kKey].shape(), -1, 1);
  const Tensor idle_keys =
      sum(sum(counts, -2).reshape({batch_of(keys).numel(), -1, visible.size(-1)}), 1)
          .reshape(keys) == 0;
  step.name += formatted(", with {} where it is hidden", poison);
  step.op = [=, op = step.op](Operands x) -> AnyTensor {
    const auto spoil = [&](Slot slot, const Tensor& places) {
      x.list[slot] = poisoned(x.list[slot], places, poison);
    };
    spoil(kQuery, idle_queries);
    spoil(kKey, idle_keys);
    if (x.list[kValue].defined()) spoil(kValue, idle_keys);
    if (x.list[kBias].defined()) spoil(kBias, sum_to_size(counts, x.list[kBias].shape()) == 0);
    AnyTensor result = op(x);
    if (result.is_sparse()) return result;
    Tensor places = idle_queries;
    // The column after the values is the log-sum-exp, which an idle query has from its sink.
    if (x.list[kSinks].defined() && x.list[kValue].defined())
      places = places & (Tensor::arange(result.shape().back()) < x.list[kValue].shape().back());
    return with_poisoned_gradient(result.dense(), places, poison);
  };
  return step;
}

Step with_whole_products(Step step) {
  step.name += ", on whole numbers";
  return with_operands(step, [](Operands& x) {
    for (const Slot slot : {kQuery, kKey})
      x.list[slot] = clamp(x[slot].detach(), -4, 4).to(DType::i32).to(x[slot].dtype());
  });
}

Step with_added_mask(Builder& g, Step step, const Tensor& visible) {
  const auto lowest = g.one_of<double>({-1e9, -1e30, -FLT_MAX});
  const Tensor drawn =
      g.flags(visible.shape(), 40) | g.flags(with_extent(visible.shape(), -1, 1), 15);
  const Tensor is_lost = sum(visible & ~drawn, -1, true) == 0;
  step.name += formatted(", with a mask of {:.2}", lowest);
  return with_operands(step, [=](Operands& x) {
    const Tensor q = x[kQuery];
    const Tensor bias = x[kBias].defined() ? x[kBias] : Tensor::zeros({1}, q.options());
    x.list[kBias] = where(drawn.to(q.device()), lowest,
                          element_size(bias.dtype()) == 2 ? bias.to(DType::f32) : bias);
    x.list[kQuery] = where(is_lost.to(q.device()), 0, q);
  });
}

}  // namespace blksprs::testing::graphs

// Products in groups. Gathering tokens on the way in and summing them on the way out are each
// other's gradient.
#include "blksprs/ops/grouped.hpp"

#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/sorting.hpp"
#include "core/kernels/dense/grouped.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr int64_t kMostGroupedRows = 1 << 30;
constexpr int64_t kMostRowGroups = 1 << 20;

/// One side of a product: routed rows, or the tokens that they come from.
struct RowSide {
  bool is_tokens() const { return tokens.defined(); }

  /// As in a Routing, or undefined.
  Tensor tokens{};
  Tensor places{};
  Shape choices{};
};

Tensor multiplied(const Tensor& x, const RowSide& from, const Tensor& weights, const Tensor& counts,
                  const RowSide& to) {
  const GroupedRows rows{x, from.tokens};
  const int64_t width = weights.size(2);
  if (x.numel() == 0 || weights.numel() == 0 || rows.count() == 0)
    return filled({to.is_tokens() ? to.choices[0] : rows.count(), width}, 0, x.dtype(), x.device());
  const GroupedKernels& kernels = backend(x.device()).grouped;
  if (!to.is_tokens() || to.choices[1] == 1)
    return kernels.multiply(rows, weights, counts, to.places);
  Tensor y = kernels.multiply_and_sum(rows, weights, counts, to.tokens, to.choices[1]);
  if (y.defined()) return y;
  y = kernels.multiply(rows, weights, counts, to.places);
  return sum(reshaped(y, concatenated(to.choices, {width})), 1);
}

/// What backward needs of a product from one side to another.
class SavedProduct {
 public:
  SavedProduct(const Tensor& x, bool x_learns, RowSide from, const Tensor& weights, Tensor counts,
               RowSide to)
      : x_(saved_if(weights.requires_grad(), x)),
        weights_(saved_if(x_learns, weights)),
        counts_(std::move(counts)),
        from_(std::move(from)),
        to_(std::move(to)),
        shape_(weights.shape()),
        is_turned_(weights.strides()[1] < weights.strides()[2]) {}

  /// Transposed. Undefined unless x learns.
  Tensor weights_back() const {
    const Tensor weights = weights_.get();
    return weights.defined() ? transposed_view(weights, 1, 2) : weights;
  }

  Tensor dx(const Tensor& dy) const {
    const Tensor weights = weights_back();
    return weights.defined() ? multiplied(dy, to_, weights, counts_, from_) : weights;
  }

  /// It lies in memory as the weights do.
  Tensor dweights(const Tensor& dy) const {
    const GroupedRows a{x_.get(), from_.tokens};
    const GroupedRows b{dy, to_.tokens};
    if (!a.matrix.defined()) return {};
    if (a.count() == 0 || shape_.numel() == 0) return filled(shape_, 0, dy.dtype(), dy.device());
    const GroupedKernels& kernels = backend(dy.device()).grouped;
    return is_turned_ ? transposed_view(kernels.multiply_transposed(b, a, counts_), 1, 2)
                      : kernels.multiply_transposed(a, b, counts_);
  }

 private:
  Saved<Tensor> x_;
  Saved<Tensor> weights_;
  Tensor counts_;
  RowSide from_;
  RowSide to_;
  Shape shape_;
  bool is_turned_;
};

void check_product(std::string_view op, const Tensor& x, const Tensor& weights,
                   const Tensor& counts) {
  check_device(op, "x", x, counts.device());
  if (x.dim() != 2 || weights.dim() != 3 || weights.size(0) != counts.numel() ||
      weights.size(1) != x.size(1)) {
    fail(op, "expected x [rows, in] and weights [{}, in, out], got {} and {}", counts.numel(),
         x.shape(), weights.shape());
  }
  if (std::max({x.size(0), x.size(1), weights.size(2)}) > kMostGroupedRows ||
      counts.numel() > kMostRowGroups)
    fail(op, "expected at most 2^20 groups and extents of 2^30, got {} and {}", x.shape(),
         weights.shape());
}

Tensor recorded_product(std::string_view op, const Tensor& given_x, const RowSide& from,
                        const Tensor& given_weights, const Tensor& counts, const RowSide& to) {
  const Tensor x = autocast_operand(op, "x", given_x);
  const Tensor weights = operand_like(op, "weights", given_weights, x);
  check_product(op, x, weights, counts);
  return attach_gradient(
      multiplied(x.detach(), from, weights.detach(), counts, to), {x, weights},
      [product = SavedProduct(x, x.requires_grad(), from, weights, counts, to)](const Tensor& dy) {
        return Gradients{product.dx(dy), product.dweights(dy)};
      });
}

/// `factors` are in f32, and in the order of the routed rows.
Tensor fused_experts(const GatedKernels& kernels, Gate gate, const Tensor& x, const RowSide& tokens,
                     const Tensor& up, const Tensor& down, const Tensor& factors,
                     const Tensor& counts) {
  const bool first_learns = x.requires_grad() || up.requires_grad();
  const bool hidden_learns = grad_enabled() && (first_learns || factors.requires_grad());
  gate.factors = factors.detach();
  const Activations hidden =
      kernels.gate_of_product({x, tokens.tokens}, up, counts, gate, hidden_learns);
  return attach_gradient(
      multiplied(hidden.after, {}, down.detach(), counts, tokens), {down, factors, up, x},
      [&kernels, gate, counts, index = tokens.tokens, before = Saved(hidden.before),
       first = SavedProduct(x, x.requires_grad(), tokens, up, counts, {}),
       second = std::optional(SavedProduct(hidden.after, hidden_learns, {}, down, counts, tokens))](
          const Tensor& dy) mutable {
        Gradients grads{second->dweights(dy), {}, {}, {}};
        // What follows can have the memory of what is let go.
        const Tensor weights = std::exchange(second, {})->weights_back();
        if (!weights.defined()) return grads;
        const GateGradients found = kernels.product_through_gate({dy, index}, weights, counts, gate,
                                                                 std::exchange(before, {}).get());
        return Gradients{grads[0], found.factors, first.dweights(found.before),
                         first.dx(found.before)};
      });
}

/// Where there is no product, whose kernel would check them.
void check_counts_alone(const Tensor& counts, int64_t rows) {
  if (counts.numel() == 0 && rows > 0)
    fail("grouped_matmul", "expected a group for the {} rows", rows);
  if (counts.numel() == 0) return;
  const auto verdict = [&](const Expr& count) {
    return where((amin(count, -1, true) >= 0) & (amax(count, -1, true) <= rows) &
                     (sum(count, -1, true) == rows),
                 0, -1)
        .to(DType::i64);
  };
  const Tensor index = reshaped(fuse(verdict, counts), {1, 1, 1});
  backend(counts.device())
      .indexing.gather("grouped_matmul: the counts are negative or do not add up to the rows",
                       index, index);
}

}  // namespace

template <class>
Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& counts) {
  constexpr auto kOp = "grouped_matmul";
  const OpScope scope(kOp, x, weights, counts);
  check_integer(kOp, "counts", counts);
  if (counts.dim() != 1) fail(kOp, "expected counts [groups], got {}", counts.shape());
  const Tensor own = copy_of(counts, DType::i64);
  Tensor y = recorded_product(kOp, x, {}, weights, own, {});
  if (x.numel() == 0 || weights.numel() == 0) check_counts_alone(own, x.size(0));
  return y;
}
template BLKSPRS_EXPORTED Tensor grouped_matmul(const Tensor&, const Tensor&, const Tensor&);

Routing::Routing(const Tensor& choices, int64_t groups) {
  constexpr auto kOp = "Routing";
  const OpScope scope(kOp, choices);
  check_integer(kOp, "choices", choices);
  if (choices.dim() != 2 || choices.size(1) == 0 || choices.numel() > kMostGroupedRows ||
      groups < 1 || groups > kMostRowGroups) {
    fail(kOp,
         "expected up to 2^30 choices [tokens, 1 or more] among 1 to 2^20 groups, got {} and {}",
         choices.shape(), groups);
  }
  shape_ = choices.shape();
  const int64_t rows = choices.numel();
  const IndexingKernels& kernels = backend(choices.device()).indexing;
  const Tensor allowed = reshaped(counted(groups, choices.device()), {1, groups, 1});
  const Tensor checked =
      reshaped(kernels.gather(kOp, allowed, reshaped(choices, {1, rows, 1})), {rows});
  counts_ = kernels.count(checked, groups);
  // Sorting takes a pass for each byte of a key.
  const Tensor order = argsort(checked.to(groups <= 256 ? DType::bf16 : DType::f32));
  std::tie(places_, tokens_) = fuse(
      [&](const Expr& place) {
        return std::tuple(place.to(DType::i32), floor_divide(place, shape_[1]).to(DType::i32));
      },
      order);
}

Tensor Routing::sorted(const Tensor& values) const {
  check_shape("Routing::sorted", "values", values, shape_);
  return index_select(values.flatten(), 0, places_);
}

Tensor Routing::dispatch(const Tensor& x, const Tensor& weights) const {
  constexpr auto kOp = "Routing::dispatch";
  const OpScope scope(kOp, x, weights);
  check_min_rank(kOp, "x", x, 2);
  check_shape(kOp, "x", x, {shape_[0], x.size(-1)});
  return recorded_product(kOp, x, {tokens_, places_, shape_}, weights, counts_, {});
}

Tensor Routing::combine(const Tensor& rows, const Tensor& weights) const {
  constexpr auto kOp = "Routing::combine";
  const OpScope scope(kOp, rows, weights);
  check_min_rank(kOp, "rows", rows, 2);
  check_shape(kOp, "rows", rows, {shape_.numel(), rows.size(-1)});
  return recorded_product(kOp, rows, {}, weights, counts_, {tokens_, places_, shape_});
}

Tensor Routing::gated_mlp(const Tensor& x, const Tensor& gate_and_up, const Tensor& down,
                          const Tensor& gates, const Activation& activation) const {
  constexpr auto kOp = "Routing::gated_mlp";
  const OpScope scope(kOp, x, gate_and_up, down, gates);
  const Tensor tokens = autocast_operand(kOp, "x", x);
  const Tensor first = operand_like(kOp, "gate_and_up", gate_and_up, tokens);
  const Tensor second = operand_like(kOp, "down", down, tokens);
  check_product(kOp, tokens, first, counts_);
  check_shape(kOp, "x", x, {shape_[0], x.size(1)});
  check_floating(kOp, "gates", gates);
  check_shape(kOp, "gates", gates, shape_);
  const int64_t hidden = first.size(2) / 2;
  if (first.size(2) % 2 != 0 || second.dim() != 3 || second.size(0) != first.size(0) ||
      second.size(1) != hidden || second.size(2) > kMostGroupedRows) {
    fail(kOp, "expected [groups, in, 2 × hidden] and [groups, hidden, out], got {} and {}",
         first.shape(), second.shape());
  }
  const Activation f = activation ? activation : silu<Expr>;
  // The hidden layer is narrower than the result, so the gates are cheaper to apply there.
  const Tensor factors = sorted(gates).to(compute_type(tokens.dtype()));
  const std::optional<Gate> gate =
      tokens.numel() > 0 && second.numel() > 0 ? Gate::of(f, tokens.dtype()) : std::nullopt;
  if (const GatedKernels* kernels =
          gate ? backend(x.device()).grouped.gated(*gate, tokens.options(), hidden) : nullptr) {
    return fused_experts(*kernels, *gate, tokens, {tokens_, places_, shape_}, first, second,
                         factors, counts_);
  }
  const std::vector<Tensor> halves = split_with_sizes(dispatch(tokens, first), {hidden, hidden}, 1);
  const auto gated = [&](const Expr& g, const Expr& up, const Expr& factor) {
    return (f(g) * up * factor).to(tokens.dtype());
  };
  return combine(fuse(gated, halves[0], halves[1], factors.unsqueeze(1)), second);
}

}  // namespace blksprs

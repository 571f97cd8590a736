// Products in groups. Gathering tokens on the way in and summing them on the way out are each
// other's gradient, so neither needs atomic sums.
#include "blksprs/ops/grouped.hpp"

#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/indexing.hpp"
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
  Tensor y = backend(x.device()).grouped.multiply(rows, weights, counts, to.places);
  return to.is_tokens() && to.choices[1] > 1
             ? sum(reshaped(y, concatenated(to.choices, {width})), 1)
             : y;
}

Tensor recorded_product(std::string_view op, const Tensor& given_x, const RowSide& from,
                        const Tensor& given_weights, const Tensor& counts, const RowSide& to) {
  const Tensor x = autocast_operand(op, "x", given_x);
  const Tensor weights = operand_like(op, "weights", given_weights, x);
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
  const auto backward = [=, input = saved_if(weights.requires_grad(), x),
                         matrices = saved_if(x.requires_grad(), weights), shape = weights.shape(),
                         is_turned =
                             weights.strides()[1] < weights.strides()[2]](const Tensor& dy) {
    Gradients grads(2);
    if (matrices.get().defined())
      grads[0] = multiplied(dy, to, transposed_view(matrices.get(), 1, 2), counts, from);
    if (!input.get().defined()) return grads;
    const GroupedRows a{input.get(), from.tokens};
    const GroupedRows b{dy, to.tokens};
    const GroupedKernels& kernels = backend(dy.device()).grouped;
    // The gradient lies in memory as the weights do.
    grads[1] = a.count() == 0 || shape.numel() == 0 ? filled(shape, 0, dy.dtype(), dy.device())
               : is_turned ? transposed_view(kernels.multiply_transposed(b, a, counts), 1, 2)
                           : kernels.multiply_transposed(a, b, counts);
    return grads;
  };
  return attach_gradient(multiplied(x.detach(), from, weights.detach(), counts, to), {x, weights},
                         backward);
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

}  // namespace blksprs

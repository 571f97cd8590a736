#include "blksprs/sparse/matmul.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "core/kernels/sparse/matmul.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

/// A stack of matrices, or its transpose, which is never stored.
struct Matrices {
  AnyTensor stored;
  bool transposed = false;

  Matrices flipped() const { return {stored, !transposed}; }
  Shape batch() const { return leading(stored.shape(), 2); }
  int64_t rows() const { return *(stored.shape().end() - (transposed ? 1 : 2)); }
  int64_t cols() const { return flipped().rows(); }
  Layout layout() const { return stored.sparse().layout(); }

  Factor as_factor(const Shape& result_batch) const {
    const BatchMap map(batch(), result_batch);
    if (stored.is_sparse()) return {stored.values(), layout(), transposed, map};
    const Tensor stack = with_one_batch_axis(stored.dense());
    return {transposed ? transposed_view(stack, 1, 2) : stack, {}, false, map};
  }
};

void check_inner_extents(std::string_view op, const Matrices& a, const Matrices& b) {
  if (a.cols() != b.rows()) {
    fail(op, "expected inner extents that match, got {} and {}", a.stored.shape(),
         b.stored.shape());
  }
}

Shape product_shape(std::string_view op, const Matrices& a, const Matrices& b) {
  return concatenated(broadcast_shapes(op, a.batch(), b.batch()), {a.rows(), b.cols()});
}

/// a b, unrecorded: on `out`, which has the product's shape, or dense if that is undefined.
AnyTensor product(const Matrices& a, const Matrices& b, const Layout& out) {
  const Shape shape = product_shape("matmul", a, b);
  const Shape stored_shape = out.defined() ? values_shape(out) : shape;
  const Shape batch = leading(shape, 2);
  const Layout any_layout = out.defined() ? out : (a.stored.is_sparse() ? a : b).layout();
  const Device device = a.stored.device();
  const Tensor data = unless_spared(stored_shape, {a.stored.dtype(), device}, [&] {
    if (stored_shape.numel() == 0 || a.cols() == 0)
      return filled(stored_shape, 0, a.stored.dtype(), device);
    return backend(device).sparse_matmul.multiply({a.as_factor(batch), b.flipped().as_factor(batch),
                                                   out, any_layout.block_size(), batch.numel(),
                                                   a.rows(), b.cols(), a.cols()});
  });
  if (out.defined()) return sparse_over(out, data);
  return reshaped(data, shape);
}

/// What a closure keeps of an operand: its form, and its values if the other's gradient needs them.
class SavedFactor {
 public:
  SavedFactor(const Matrices& x, const Matrices& other)
      : wanted_(x.stored.values().requires_grad()),
        transposed_(x.transposed),
        shape_(x.stored.shape()),
        layout_(x.layout()),
        values_(saved_if(other.stored.values().requires_grad(), x.stored.values())) {}

  bool wanted() const { return wanted_; }

  Matrices get() const {
    if (layout_.defined()) return {sparse_over(layout_, values_.get()), transposed_};
    return {values_.get(), transposed_};
  }

  /// The operand's gradient, given that of the matrices it stands for as `left` times `right`.
  AnyTensor gradient(Matrices left, Matrices right) const {
    if (transposed_) left = std::exchange(right, left.flipped()).flipped();
    if (!layout_.defined()) return sum_to_size(product(left, right, {}).dense(), shape_);
    const Shape shape = product_shape("backward", left, right);
    const Layout aligned = layout_.reshape(with_rank(shape_, shape.size()));
    return folded_onto(product(left, right, expanded("backward", aligned, shape)).sparse(),
                       layout_);
  }

 private:
  bool wanted_;
  bool transposed_;
  Shape shape_;
  Layout layout_;
  Saved<Tensor> values_;
};

/// Checks the operands and applies Autocast. `requested` is the result's layout, if it has one.
AnyTensor recorded_product(std::string_view op, Matrices a, Matrices b,
                           const std::optional<Layout>& requested) {
  const OpScope scope(op, a.stored.values(), b.stored.values());
  for (const auto& [name, x] :
       {std::pair("the left operand", &a), std::pair("the right operand", &b)}) {
    check_min_rank(op, name, x->stored, 2);
    x->stored = same_kind(x->stored, autocast_operand(op, name, x->stored.values()));
    check_device(op, name, x->stored, a.stored.device());
    check_dtype(op, name, x->stored, a.stored.dtype());
    if (!requested) continue;
    check_defined(op, "the result's layout", *requested);
    if (x->stored.is_sparse()) check_block_size(op, name, x->layout(), requested->block_size());
  }
  check_inner_extents(op, a, b);
  const Shape shape = product_shape(op, a, b);
  const Layout out = requested ? expanded(op, *requested, shape) : Layout();
  return attach_gradient(
      std::vector{product(a, b, out)}, {a.stored, b.stored},
      [left = SavedFactor(a, b), right = SavedFactor(b, a)](const std::vector<AnyTensor>& grads) {
        const Matrices dy{grads[0]};
        return std::vector{left.wanted() ? left.gradient(dy, right.get().flipped()) : AnyTensor(),
                           right.wanted() ? right.gradient(left.get().flipped(), dy) : AnyTensor()};
      })[0];
}

/// a b for a dense a. With one matrix on the right, a's batch is just more rows.
Tensor dense_times(std::string_view op, const Tensor& a, const Matrices& b) {
  check_min_rank(op, "the left operand", a, 1);
  check_defined(op, "the right operand", b.stored);
  check_inner_extents(op, {a}, b);
  if (a.dim() == 1) return dense_times(op, a.unsqueeze(0), b).squeeze(-2);
  if (!b.batch().empty()) return recorded_product(op, {a}, b, {}).dense();
  return recorded_product(op, {a.flatten(0, -2)}, b, {})
      .dense()
      .reshape(concatenated(leading(a.shape(), 1), {b.cols()}));
}

}  // namespace

BlksprsTensor matmul(const AnyTensor& a, const AnyTensor& b, const Layout& out) {
  return recorded_product("matmul", {a}, {b}, out).sparse();
}

BlksprsTensor matmul(const BlksprsTensor& a, const BlksprsTensor& b) {
  check_defined("matmul", "a", a);
  check_block_size("matmul", "b", b, a.layout().block_size());
  check_inner_extents("matmul", {a}, {b});
  return matmul(a, b, Layout::product(a.layout(), b.layout()));
}

Tensor matmul(const BlksprsTensor& a, const Tensor& b) {
  check_defined("matmul", "b", b);
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  return recorded_product("matmul", {a}, {b}, {}).dense();
}

Tensor matmul(const Tensor& a, const BlksprsTensor& b) { return dense_times("matmul", a, {b}); }

BlksprsTensor linear(const BlksprsTensor& x, const Tensor& weight, const Tensor& bias) {
  const OpScope scope("linear", x, weight, bias);
  check_linear_arguments(x, weight, bias);
  const Layout out = filled_rows(x.layout(), weight.size(0), bias.defined());
  BlksprsTensor y = recorded_product("linear", {x}, {weight, true}, out).sparse();
  return bias.defined() ? y + operand_like("linear", "bias", bias, y.values()) : y;
}

Tensor linear(const Tensor& x, const BlksprsTensor& weight, const Tensor& bias) {
  const OpScope scope("linear", x, weight, bias);
  check_linear_arguments(x, weight, bias);
  Tensor y = dense_times("linear", x, {weight, true});
  return bias.defined() ? y + operand_like("linear", "bias", bias, y) : y;
}

}  // namespace blksprs

// A fused function of sparse tensors is the dense one of their values, once all inputs are on one
// layout. Each reduction is a sparse op of its own, whose result becomes one more input.
#include "ops/sparse/fusion.hpp"

#include <map>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "blksprs/sparse/rows.hpp"
#include "core/expr/node.hpp"
#include "core/runtime/settings.hpp"
#include "ops/dense/fusion/fused_op.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr auto kSparseFuseOp = "fuse";

Layout joint_layout(std::span<const AnyTensor> inputs) {
  Layout joint;
  for (const AnyTensor& x : inputs) {
    if (!x.is_sparse()) continue;
    if (joint.defined())
      check_block_size(kSparseFuseOp, "every sparse input", x.sparse(), joint.block_size());
    const Layout& own = x.sparse().layout();
    if (!joint.defined() || joint != own) joint = joint.defined() ? joint | own : own;
  }
  return joint;
}

class SparseFusion {
 public:
  SparseFusion(std::span<const AnyTensor> inputs, std::span<const Expr> arguments)
      : layout_(joint_layout(inputs)), device_(inputs[0].device()) {
    for (size_t n = 0; n < inputs.size(); ++n) add(arguments[n], inputs[n]);
  }

  std::vector<BlksprsTensor> compute(std::span<const Expr> results) {
    std::vector<Expr> rewritten;
    for (const Expr& result : results) rewritten.push_back(on_values(result));
    const std::vector<Tensor> values = [&] {
      ThreadSettings settings = thread_settings();
      if (impl_of(layout_).is_ragged()) settings.results_are_final = false;
      const SettingsScope until_padding_is_zeroed(settings);
      return fused_op(values_, arguments_, rewritten);
    }();
    std::vector<BlksprsTensor> sparse;
    for (const Tensor& own : values) {
      const Shape shape = values_shape(layout_);
      sparse.emplace_back(layout_, own.shape() == shape ? own : own.expand(shape).contiguous());
    }
    return sparse;
  }

 private:
  /// Lets `stands_for` be x's element at each stored entry.
  const Expr& add(const Expr& stands_for, const AnyTensor& x) {
    if (std::ssize(values_) == kMostFusedInputs)
      fail(kSparseFuseOp, "expected at most {} tensors and reductions", kMostFusedInputs);
    // Its gradient is summed over the padding too, unless it is spread.
    const bool stays_scalar = x.shape().empty() && !impl_of(layout_).is_ragged();
    const Tensor& values = values_.emplace_back(
        stays_scalar ? x.dense()
                     : (x.is_sparse() ? onto(kSparseFuseOp, x.sparse(), layout_)
                                      : spread(kSparseFuseOp, x.dense(), layout_))
                           .values());
    const DType shown = result_type(stands_for);
    const Expr& argument = arguments_.emplace_back(
        input(static_cast<int>(arguments_.size()), values.dtype(), values.shape()));
    return known_[&node_of(stands_for)] =
               shown == values.dtype() ? argument : typed_as(argument, shown);
  }

  /// The same expression of `arguments_`.
  Expr on_values(const Expr& x) {
    const ExprNode& node = node_of(x);
    if (const auto found = known_.find(&node); found != known_.end()) return found->second;
    if (node.form == Instruction::kReduction) return add(x, reduced(node));
    if (node.form == Instruction::kVariable && node.which == static_cast<int>(Variable::columns))
      return add(x, row_sums(BlksprsTensor::ones(layout_, {DType::f32, device_})).to(DType::i64));
    if (node.operands.empty()) return known_[&node] = x;
    std::vector<Expr> operands;
    operands.reserve(node.operands.size());
    for (const Expr& operand : node.operands) operands.push_back(on_values(operand));
    return known_[&node] = with_operands(x, std::move(operands));
  }

  Tensor reduced(const ExprNode& node) {
    const auto op = static_cast<ReduceOp>(node.which);
    const bool is_narrow = node.kind == ValueKind::floating && !node.tensor.has_f64;
    const Expr term = kept_.emplace_back(node.operands[0].to(is_narrow ? DType::f32 : DType::f64));
    const BlksprsTensor terms = compute({&term, 1})[0];
    const Tensor totals = op == ReduceOp::sum   ? row_wise_sum(terms)
                          : op == ReduceOp::max ? row_wise_max(terms)
                                                : -row_wise_max(-terms);
    return node.kind == ValueKind::floating ? totals : totals.to(DType::i64);
  }

  Layout layout_;
  Device device_;
  std::vector<Tensor> values_;
  std::vector<Expr> arguments_;
  std::map<const ExprNode*, Expr> known_;
  /// So that no address among the known ones is used again.
  std::vector<Expr> kept_;
};

}  // namespace

std::vector<AnyTensor> sparse_fused_op(std::span<const AnyTensor> inputs,
                                       std::span<const Expr> arguments,
                                       std::span<const Expr> results) {
  const OpScope scope(kSparseFuseOp);
  for (const AnyTensor& x : inputs) scope.read(x.values());
  const std::vector<BlksprsTensor> sparse = SparseFusion(inputs, arguments).compute(results);
  return {sparse.begin(), sparse.end()};
}

}  // namespace blksprs

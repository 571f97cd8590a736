#include "ops/attention/stored_scores.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr auto kScoresOp = "attention_weights";

/// With gradients.
Tensor floating_function(ElementOp op, const Tensor& a, const Tensor& b) {
  using Op = ElementOp;
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return abs(a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::maximum: return maximum(a, b);
    case Op::minimum: return minimum(a, b);
    case Op::div: return a / b;
    case Op::pow: return pow(a, b);
    case Op::exp: return exp(a);
    case Op::log: return log(a);
    case Op::sqrt: return sqrt(a);
    case Op::rsqrt: return rsqrt(a);
    case Op::sin: return sin(a);
    case Op::cos: return cos(a);
    case Op::tanh: return tanh(a);
    case Op::sigmoid: return sigmoid(a);
    case Op::relu: return relu(a);
    case Op::gelu: return gelu(a);
    case Op::gelu_tanh: return gelu_tanh(a);
    default: return silu(a);
  }
}

/// Each value is a tensor that broadcasts to the stored entries. Floating ones are f64, as in the
/// CPU's attention.
class Evaluation {
 public:
  Evaluation(const PreparedAttention& prepared, const BlksprsTensor& products, Tensor visible)
      : prepared_(prepared), products_(products), visible_(std::move(visible)) {}

  Tensor run() {
    for (int value = 0; value < formula_.code.size(); ++value) values_.push_back(computed(value));
    return values_.back().to(products_.dtype()).expand(visible_.shape()).contiguous();
  }

 private:
  Tensor computed(int value) const {
    const Instruction& step = formula_.code[value];
    const bool is_floating = step.kind == ValueKind::floating;
    const DType dtype = is_floating                       ? DType::f64
                        : step.kind == ValueKind::integer ? DType::i64
                                                          : DType::boolean;
    const auto operand = [&](size_t n) {
      return values_[step.operands[std::min(n, step.operands.size() - 1)]];
    };
    switch (step.form) {
      case Instruction::kVariable: return variable(static_cast<Variable>(step.which));
      case Instruction::kCast: return operand(0).to(step.dtype()).to(dtype);
      case Instruction::kLoad: {
        const Tensor table = prepared_.operands.tables[step.which].flatten().to(dtype);
        const Tensor found = index_select(table, 0, operand(0).flatten());
        return shielded(found.reshape(operand(0).shape()));
      }
      case Instruction::kNumber: {
        const auto [real, integer] = formula_.numbers[step.which];
        Tensor number = allocate({}, dtype, visible_.device());
        apply(ElementOp::copy, dtype, number, {is_floating ? Operand(real) : Operand(integer)});
        return number;
      }
      case Instruction::kFunction:
        if (step.is(ElementOp::select)) return where(operand(0), operand(1), operand(2));
        if (is_floating) return floating_function(step.op(), operand(0), operand(1));
        if (formula_.code.checks_divisor(value))
          checked("a score's division by zero", (operand(1) == 0).to(DType::i64), 1);
        return elementwise(kScoresOp, step.op(), operand(0).dtype(), dtype,
                           {operand(0), operand(1)});
      default: return offset(step);
    }
  }

  Tensor variable(Variable which) const {
    const Layout& layout = products_.layout();
    if (which == Variable::score) return shielded(products_.values().to(DType::f64));
    if (which == Variable::bias) {
      const AnyTensor& bias = prepared_.operands.bias;
      const BlksprsTensor stored =
          bias.is_sparse()
              ? onto(kScoresOp, adapt_layout(bias.sparse(), layout.block_size()), layout)
              : spread(kScoresOp, bias.dense(), layout);
      return shielded(stored.values().to(DType::f64));
    }
    const Tensor blocks =
        layout.coordinates(visible_.device()).reshape({layout.block_count(), 3, 1, 1});
    const Tensor within = counted(layout.block_size(), visible_.device());
    if (which == Variable::query)
      return blocks.select(1, 1) * layout.block_size() + within.unsqueeze(1);
    if (which == Variable::key) return blocks.select(1, 2) * layout.block_size() + within;
    return elementwise(kScoresOp,
                       which == Variable::batch ? ElementOp::floor_divide : ElementOp::remainder,
                       DType::i64, DType::i64, {blocks.select(1, 0), prepared_.problem.q.size(1)});
  }

  Tensor offset(const Instruction& step) const {
    const Shape& shape = formula_.tables[step.which].shape();
    Tensor offset = filled({}, 0, DType::i64, visible_.device());
    for (size_t axis = 0; axis < shape.size(); ++axis)
      offset = offset * shape[axis] + checked("lookup", values_[step.operands[axis]], shape[axis]);
    return offset;
  }

  /// The index, or 0 where it is hidden. Looking it up among those allowed reports a bad one
  /// without waiting for a GPU.
  Tensor checked(const char* op, const Tensor& index, int64_t extent) const {
    const Device device = visible_.device();
    const Tensor allowed =
        strided_view(filled({}, 0, DType::boolean, device), {1, extent, 1}, {0, 0, 0});
    Tensor shown = where(visible_, index, 0);
    backend(device).indexing.gather(op, allowed, reshaped(shown, {1, shown.numel(), 1}));
    return shown;
  }

  /// Keeps what hidden pairs compute, which may be NaN, from x's gradient.
  Tensor shielded(const Tensor& x) const { return x.requires_grad() ? where(visible_, x, 0) : x; }

  const PreparedAttention& prepared_;
  const Formula& formula_ = prepared_.problem.score.formula;
  const BlksprsTensor& products_;
  Tensor visible_;
  std::vector<Tensor> values_;
};

}  // namespace

Tensor stored_scores(const PreparedAttention& prepared, const BlksprsTensor& products,
                     const Tensor& visible) {
  if (!prepared.problem.score.is_given() || visible.numel() == 0) return products.values();
  return Evaluation(prepared, products, visible).run();
}

}  // namespace blksprs

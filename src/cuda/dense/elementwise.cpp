// A large call gets a generated kernel, which is compiled for its op and types.
#include "cuda/dense/elementwise.hpp"

#include "core/kernels/dense/fusion.hpp"
#include "core/runtime/lasting.hpp"
#include "cuda/kernels.hpp"

namespace blksprs::cuda {
namespace {

/// From here on, a call takes longer than its launch.
constexpr int64_t kFewestGenerated = 1 << 18;

const Fusion* written(ElementOp op, ValueKind kind, size_t inputs) {
  Code code;
  std::vector<int> operands(inputs);
  for (int slot = 0; slot < std::ssize(operands); ++slot)
    operands[slot] = code.add({Instruction::kInput, kind, slot});
  if (op == ElementOp::select)
    operands[0] = code.function(ElementOp::not_equal, {operands[0], code.literal(kind, 0)});
  const int result = code.function(op, std::move(operands));
  return &Fusion::of(code, {&result, 1});
}

const Fusion& fusion_of(ElementOp op, ValueKind kind, size_t inputs) {
  static const Lasting<std::tuple<ElementOp, ValueKind, size_t>, const Fusion*> known;
  return *known.get(std::tuple(op, kind, inputs), [&] { return written(op, kind, inputs); });
}

class Elementwise : public ElementwiseKernels {
  void apply(ElementOp op, DType compute, const Tensor& out,
             std::span<const Operand> inputs) const override {
    if (op == ElementOp::copy && copy_packs(compute, out, inputs[0])) return;
    if (out.numel() < kFewestGenerated) return map_elements(op, compute, out, inputs);
    fusion_kernels().run({fusion_of(op, kind_of(compute), inputs.size()),
                          compute == DType::f64 ? compute : DType::f32,
                          out.device(),
                          out.shape(),
                          inputs,
                          {&out, 1}});
  }
};

}  // namespace

const ElementwiseKernels& elementwise_kernels() {
  static const Elementwise kernels;
  return kernels;
}

}  // namespace blksprs::cuda

#include "core/kernels/dense/grouped.hpp"

#include "cuda/dense/grouped/activation_type.hpp"
#include "cuda/runtime/compiler/binary.hpp"
#include "support/support.hpp"

namespace blksprs::cuda {
namespace {

const ActivationType& type_of(const Routing::Activation& activation) {
  const std::optional<Gate> gate = Gate::of(activation, DType::bf16);
  if (!gate) throw Error("expected a gate");
  return ActivationType::of(*gate->activation);
}

}  // namespace

TEST_CASE("short activations compile into grouped products, and long ones stay out") {
  const auto compiles = [](const Routing::Activation& activation, DType dtype, GroupedForm form,
                           Gating gating) {
    const Variant variant = gated_variant(dtype, form, gating, type_of(activation));
    CHECK(compile(program_for(variant), Target(kHopper)).log == "");
  };
  const auto quotient = [](const Expr& x) { return x / sqrt(abs(x) + 0.5); };
  compiles(silu<Expr>, DType::bf16, GroupedForm::by_rows, Gating::forward);
  compiles(silu<Expr>, DType::bf16, GroupedForm::by_rows_turned, Gating::backward);
  compiles(quotient, DType::f16, GroupedForm::by_rows, Gating::backward);
  CHECK(type_of([](const Expr& x) { return gelu(x); }).is_short);
  CHECK_FALSE(type_of([](const Expr& x) { return sin(x); }).is_short);
  CHECK_FALSE(Gate::of([](const Expr& x) { return x - mean(x, -1, true); }, DType::bf16));
}

}  // namespace blksprs::cuda

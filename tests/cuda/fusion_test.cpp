// The kernels of fused functions, as far as that needs no GPU.
#include "cuda/dense/fusion/row_writer.hpp"
#include "cuda/runtime/compiler/binary.hpp"
#include "support/support.hpp"

namespace blksprs::cuda {
namespace {

/// The tiling of a norm of x, with a sum over the rows if one is wanted. Its kernel must compile.
RowForm compiled_form(const Tensor& x, const Tensor& y, bool has_sum, int capability) {
  const std::array arguments{input(0, x.dtype(), x.shape())};
  const Expr normed = arguments[0] / sum(arguments[0] - amax(arguments[0], -1, true), -1, true);
  std::vector<int> values;
  const Formula formula =
      formula_of("fuse", std::vector(has_sum ? 2 : 1, normed), arguments, values);
  const std::array<Operand, 1> inputs{x};
  const std::vector<Shape> sums(has_sum ? 1 : 0, {x.size(-1)});
  const FusedCall call{Fusion::of(formula.code, values),
                       x.dtype() == DType::f64 ? DType::f64 : DType::f32,
                       x.device(),
                       x.shape(),
                       inputs,
                       {&y, 1},
                       sums};
  const RowTiling tiling(call, 132);
  if (std::ranges::count(known_capabilities(), capability) == 0) capability = 80;
  CHECK(compile(program_for(FusedType::of(call, tiling).variant()), Target(capability)).log == "");
  return tiling.form;
}

}  // namespace

TEST_CASE("each tiling of a fused function is chosen where it is meant to be, and compiles") {
  const auto room = [](const Shape& shape, DType dtype = DType::bf16) {
    return Tensor::empty(shape, dtype);
  };
  const Tensor small = room({5, 300});
  const RowForm plain = compiled_form(small, small, true, 89);
  CHECK((plain.pack_width == 1 && plain.packs == 1 && !plain.steps));
  const Tensor even = room({9, 4096});
  const RowForm packed = compiled_form(even, even, true, 90);
  CHECK((packed.is_held && packed.steps && packed.pack_width == 8));
  const Tensor odd = room({3, 50257}, DType::f16);
  const RowForm ragged = compiled_form(odd, odd, false, 80);
  CHECK((!ragged.is_held && ragged.aligned_with >= 0 && ragged.pack_width == 8));
  const Tensor turned = room({700, 90}, DType::f32).transpose(0, 1);
  CHECK(compiled_form(turned, turned, false, 86).lanes == Lanes::across);
  const Tensor wide = room({2, 20001}, DType::f64);
  CHECK(compiled_form(wide, wide, true, 120).pack_width == 1);
}

}  // namespace blksprs::cuda

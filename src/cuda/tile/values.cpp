#include "cuda/tile/values.hpp"

#include "core/tensor/shape_arithmetic.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {
namespace {

constexpr bool agree(ElementType own, DType dtype) { return static_cast<DType>(own) == dtype; }
static_assert(agree(ElementType::f64, DType::f64) && agree(ElementType::f32, DType::f32) &&
              agree(ElementType::f16, DType::f16) && agree(ElementType::bf16, DType::bf16) &&
              agree(ElementType::i32, DType::i32) && agree(ElementType::i64, DType::i64) &&
              agree(ElementType::boolean, DType::boolean));

}  // namespace

template <bool kOnlyFloats>
TypedMemory<kOnlyFloats>::TypedMemory(const Context& context, const Tensor& x) {
  if (!x.defined()) return;
  data = context.use(x);
  dtype = static_cast<ElementType>(x.dtype());
}

template <bool kOnlyFloats>
bool TypedMemory<kOnlyFloats>::is_aligned_for(int width) const {
  const int bytes = std::min(width * element_size(static_cast<DType>(dtype)), Word::kMostBytes);
  return address_of(data) % bytes == 0;
}

template struct TypedMemory<false>;
template struct TypedMemory<true>;

int pack_width(int64_t length, std::initializer_list<Floats> operands) {
  const auto is_aligned = [](const Floats& x) { return x.is_aligned_for(4); };
  return length % 4 == 0 && std::ranges::all_of(operands, is_aligned) ? 4 : 1;
}

const char* Word::name() const {
  constexpr std::array kNames{"u8", "u16", "u32", "u64", "u128"};
  return kNames.at(log2_of(bytes));
}

}  // namespace blksprs::cuda

// How launchers choose the types and widths in which kernels move elements.
#pragma once

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "core/tensor/type_rules.hpp"
#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

// For lists of variants.
using Choices = std::vector<TemplateArgument>;
inline Choices half_types() { return {DType::f16, DType::bf16}; }
inline Choices wide_floats() { return {DType::f32, DType::f64}; }
inline Variants each_compute_type(int) { return every({{DType::f32, DType::f64, DType::i64}}); }

/// Packs of 4 if the contiguous operands' alignment and their rows' `length` allow, else 1.
int pack_width(int64_t length, std::initializer_list<Floats> operands);
/// For a kernel on a floating compute type and a `pack_width`.
inline Variants packed_floats(int) { return every({wide_floats(), {1, 4}}); }

/// An unsigned type in which a kernel moves elements, or runs of them.
struct Word {
  static constexpr int kMostBytes = 16;

  /// The widest that divides `alignment`, which is the bitwise or of all the addresses, strides and
  /// lengths involved, in bytes. It holds one element at least.
  explicit Word(DType dtype, uintptr_t alignment = 1)
      : bytes(std::max<int>(1 << std::countr_zero(alignment | kMostBytes), element_size(dtype))) {}

  const char* name() const;

  int bytes;
};
inline Choices element_words() { return {"u8", "u16", "u32", "u64"}; }
inline Variants any_word(int) { return every({{"u8", "u16", "u32", "u64", "u128"}}); }

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace blksprs::cuda

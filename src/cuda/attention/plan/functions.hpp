// Mask functions on the GPU.
#pragma once

#include "core/pattern/mask_function.hpp"
#include "cuda/attention/plan/pattern_program.cuh"
#include "cuda/expr/source_writer.hpp"
#include "cuda/runtime/compiler/kernel.hpp"

namespace blksprs::cuda {

/// The struct `Functions` of functions.cuh, and the words of each of its functions.
struct FunctionsType : GeneratedType {
  /// Written once for each list of structures, and kept for good.
  static const FunctionsType& of(std::span<const MaskFunction* const> functions);

  /// The n-th function's words. They hold addresses of tensors that are added to `memory`.
  std::vector<uint64_t> words_of(const Context& context, int n, const MaskFunction& function,
                                 std::vector<Tensor>& memory) const;

  /// Functions of one structure share a member type.
  std::vector<int> members;
  std::vector<std::vector<WordSource>> words;
};

// As in AttentionKernels.
Tensor summary_of(const Tensor& table);
void check_lookups(const MaskFunction& mask);
Variant lookup_check_kernel(const FunctionsType& type);

}  // namespace blksprs::cuda

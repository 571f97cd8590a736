// Which kernels a kind of call may need.
#include <algorithm>

#include "core/tensor/type_rules.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/runtime/compiler/binary.hpp"

namespace blksprs {
namespace cuda {

AttentionKind AttentionKind::of(const AttentionProblem& problem, const ScoreType& score) {
  const int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  return {problem.q.dtype(), size <= 64 ? 64 : size <= 128 ? 128 : 256, score};
}

Variants kernels_for(const AttentionKind& kind, int capability) {
  Variants distinct;
  for (const Variant& variant :
       joined({is_half(kind.dtype) ? tensor_cores::kernels_for(kind, capability)
                                   : pairwise::kernels_for(kind),
               ScoredProblem::kernels(kind.score, kind.dtype),
               {merge_kernel(kind)}})) {
    if (std::ranges::find(distinct, variant) == distinct.end()) distinct.push_back(variant);
  }
  return distinct;
}

Variants attention_catalogue(int capability) {
  Variants all;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int size : {64, 128, 256}) {
      for (const bool drops : {false, true})
        all = joined({all, kernels_for({dtype, size, ScoreType::plain(dtype, drops)}, capability)});
    }
  }
  return all;
}

}  // namespace cuda

void precompile_problem(std::string_view architecture, const AttentionProblem& problem,
                        const std::function<bool(std::string_view)>& wanted) {
  const auto kind = cuda::AttentionKind::of(problem, cuda::ScoreType::of(problem));
  cuda::precompile(
      "precompile_attention", architecture,
      [&](int capability) { return cuda::kernels_for(kind, capability); }, wanted);
}

}  // namespace blksprs

// Which kernels a kind of call may need.
#include <algorithm>

#include "core/tensor/type_rules.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/runtime/compiler/binary.hpp"

namespace blksprs {
namespace cuda {
namespace {

Variants kernels_of_pass(const AttentionKind& kind, Direction direction, int capability) {
  return joined({is_half(kind.dtype) ? tensor_cores::kernels_for(kind, direction, capability)
                                     : pairwise::kernels_for(kind, direction),
                 ScoredProblem::kernels(kind.score, kind.dtype),
                 direction == Direction::forward ? Variants{merge_kernel(kind)} : Variants()});
}

}  // namespace

AttentionKind AttentionKind::of(const AttentionProblem& problem, const ScoreType& score) {
  const int64_t size = std::max(problem.q.size(3), problem.v.size(3));
  return {problem.q.dtype(), size <= 64 ? 64 : size <= 128 ? 128 : 256, score};
}

Variants kernels_for(const AttentionProblem& problem, int capability) {
  const auto of_pass = [&](Direction direction) {
    const ScoreType& score = ScoreType::of(problem, direction == Direction::backward);
    return kernels_of_pass(AttentionKind::of(problem, score), direction, capability);
  };
  Variants distinct;
  for (const Variant& variant :
       joined({of_pass(Direction::forward), of_pass(Direction::backward)})) {
    if (std::ranges::find(distinct, variant) == distinct.end()) distinct.push_back(variant);
  }
  return distinct;
}

Variants attention_catalogue(int capability) {
  Variants all;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int size : {64, 128, 256}) {
      for (const bool drops : {false, true}) {
        const AttentionKind kind{dtype, size, ScoreType::plain(dtype, drops)};
        all = joined({all, kernels_of_pass(kind, Direction::forward, capability),
                      kernels_of_pass(kind, Direction::backward, capability)});
      }
    }
  }
  return all;
}

}  // namespace cuda

void precompile_problem(std::string_view architecture, const AttentionProblem& problem,
                        const std::function<bool(std::string_view)>& wanted) {
  cuda::precompile(
      "precompile_attention", architecture,
      [&](int capability) { return cuda::kernels_for(problem, capability); }, wanted);
}

}  // namespace blksprs

// Which kernels a kind of call may need.
#include <algorithm>

#include "blksprs/runtime.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/binary.hpp"

namespace blksprs {
namespace cuda {

AttentionKind AttentionKind::of(const AttentionProblem& problem, const ScoreType& score) {
  const auto size_of = [](const Tensor& x) {
    return static_cast<int>(std::max<int64_t>(round_up(x.size(3), 16), 64));
  };
  const DType dtype = problem.q.dtype();
  return {dtype,
          {size_of(problem.q), size_of(problem.v)},
          score,
          dtype == DType::f32 && tf32_enabled(),
          problem.k.size(3) > 32 && problem.k.size(3) <= 56};
}

AttentionKind AttentionKind::forward_part() const {
  const int64_t parts = ceil_div(head.value_size, most_summed_columns());
  const auto width = static_cast<int>(round_up(ceil_div(head.value_size, parts), 16));
  return {dtype, {head.size, width}, score, takes_tf32, has_uneven_rows};
}

Variants kernels_for(const AttentionProblem& problem, int capability) {
  const auto of_pass = [&](Direction direction) {
    const ScoreType& score = ScoreType::of(problem, direction == Direction::backward);
    return kernels_for(AttentionKind::of(problem, score), direction, capability);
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
  const auto add = [&](const AttentionKind& kind) {
    all = joined({all, kernels_for(kind, Direction::forward, capability),
                  kernels_for(kind, Direction::backward, capability)});
  };
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int size : {64, 128, 256}) {
      for (const bool drops : {false, true}) {
        add({dtype, {size, size}, ScoreType::plain(dtype, drops)});
        if (dtype == DType::f32) add({dtype, {size, size}, ScoreType::plain(dtype, drops), true});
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

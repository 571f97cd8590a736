#include "cuda/dense/normalization/in_registers.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/normalization/arguments.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

using Statistics = NormStatistics<float>;

/// The stream's type, and the result's.
Variants type_pairs(int) {
  return joined({every({{DType::f32}, {DType::f32, DType::f16, DType::bf16}}),
                 every({{DType::f16}, {DType::f16}}), every({{DType::bf16}, {DType::bf16}})});
}

constexpr auto kFile = "cuda/dense/normalization/in_registers.cuh";
constexpr Kernel<RowShape, NormCall<>> kNormalize(kFile, "norm_in_registers", type_pairs);
constexpr Kernel<RowShape, NormGradientCall<>> kGradient(kFile, "norm_gradient_in_registers",
                                                         type_pairs);
const Listed kListed{&kNormalize, &kGradient};

/// A row of threads for each row of the matrix.
Grid grid_for(const RowShape& shape, int block_threads) {
  const int64_t per_row = round_up(ceil_div(shape.width, kHeldPerThread), kWarpSize);
  const int64_t rows = std::max<int64_t>(block_threads / per_row, 1);
  return {ceil_div(shape.rows, rows), dim3(per_row, rows)};
}

/// `operands` may be undefined.
bool can_take(const Context& context, DType stream, DType result,
              std::initializer_list<Tensor> operands) {
  const int64_t width = operands.begin()->size(1);
  return result != DType::f64 && (stream == DType::f32 || stream == result) && width % 4 == 0 &&
         width <= kMostNormThreads * kHeldPerThread &&
         std::all_of(operands.begin(), operands.end(),
                     [&](const Tensor& x) { return Floats(context, x).is_aligned_for(4); });
}

bool is_absent_or_of(const Tensor& x, DType dtype) { return !x.defined() || x.dtype() == dtype; }

}  // namespace

std::optional<NormResult> norm_in_registers(const Context& context, const NormProblem& problem) {
  const Tensor& x = problem.x;
  const DType type = problem.result_type;
  if (!is_absent_or_of(problem.addend, type) ||
      !can_take(context, x.dtype(), type, {x, problem.addend, problem.weight, problem.bias})) {
    return std::nullopt;
  }
  const RowShape shape{x.size(0), x.size(1)};
  const Tensor sum = problem.addend.defined() ? allocate_like(x) : Tensor();
  const Tensor normalized =
      problem.for_backward && type != x.dtype() ? context.allocate(x.shape(), type) : Tensor();
  NormResult result{sum.defined() ? sum : x, context.allocate(x.shape(), type), normalized,
                    context.allocate({shape.rows, Statistics::kCount}, DType::f32)};
  if (!normalized.defined()) result.kept = result.sum;
  launch(context, kNormalize(x.dtype(), type), early(grid_for(shape, kBlockThreads)), shape,
         {context.use(x),
          context.use_if_defined(problem.addend),
          {context, problem.weight},
          {context, problem.bias},
          static_cast<float>(problem.eps),
          problem.centred,
          context.use_if_defined(sum),
          context.use(result.y),
          context.use_if_defined(normalized),
          context.use<Statistics>(result.statistics)});
  return result;
}

std::optional<NormGradients> norm_in_registers(const Context& context,
                                               const NormGradientProblem& problem) {
  const Tensor& dy = problem.dy;
  if (problem.kept.dtype() != dy.dtype() ||
      !can_take(context, problem.sum_type, dy.dtype(),
                {dy, problem.kept, problem.dsum, problem.weight})) {
    return std::nullopt;
  }
  const RowShape shape{dy.size(0), dy.size(1)};
  Grid grid = grid_for(shape, kMostNormThreads);
  grid.blocks = std::min<int64_t>(grid.blocks, context.attribute(cudaDevAttrMultiProcessorCount));
  const auto block_sums = [&](bool wanted) {
    return wanted ? context.allocate({grid.blocks, shape.width}, DType::f32) : Tensor();
  };
  const Tensor dweights = block_sums(problem.weight.defined());
  const Tensor dbiases = block_sums(problem.wants_dbias);
  NormGradients result{context.allocate(dy.shape(), problem.sum_type)};
  if (problem.wants_rounded && dy.dtype() != problem.sum_type) result.rounded = allocate_like(dy);
  launch(context, kGradient(problem.sum_type, dy.dtype()), early(grid), shape,
         {context.use(problem.kept),
          context.use<Statistics>(problem.statistics),
          {context, problem.weight},
          problem.centred,
          context.use(dy),
          context.use_if_defined(problem.dsum),
          context.use(result.dx),
          context.use_if_defined(result.rounded),
          context.use_if_defined<float>(dweights),
          context.use_if_defined<float>(dbiases)});
  if (dweights.defined()) result.dweight = column_sums(dweights);
  if (dbiases.defined()) result.dbias = column_sums(dbiases);
  return result;
}

}  // namespace blksprs::cuda

#include "core/kernels/dense/normalization.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/normalization/arguments.cuh"
#include "cuda/dense/normalization/in_registers.hpp"
#include "cuda/dense/rows.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/dense/normalization/normalization.cuh";
constexpr Kernel<RowShape, Floats, Floats, Floats, double, bool, Floats, void*> kNormalize(
    kFile, "norm_in_passes", packed_floats);
constexpr Kernel<RowShape, Floats, Floats, bool, const void*, Floats, Floats> kGradient(
    kFile, "norm_gradient_in_passes", packed_floats);
constexpr Kernel<RowShape, Floats, const void*, Floats, Floats> kWeightSums(kFile,
                                                                            "norm_weight_sums",
                                                                            packed_floats);
const Listed kListed{&kNormalize, &kGradient, &kWeightSums};

void make_contiguous(std::initializer_list<Tensor*> tensors) {
  for (Tensor* x : tensors) {
    if (x->defined()) *x = contiguous_of(*x);
  }
}

NormResult forward_in_passes(const Context& context, const NormProblem& problem,
                             const Tensor& sum) {
  const RowShape shape = rows_of(sum);
  const Floats x(context, sum), weight(context, problem.weight), bias(context, problem.bias);
  NormResult result{sum, context.allocate(sum.shape(), problem.result_type), sum,
                    context.allocate({shape.rows, NormStatistics<float>::kCount},
                                     compute_type(problem.result_type))};
  launch(context, kNormalize(result.statistics.dtype(), pack_width(shape.width, {x, weight, bias})),
         grid_of(shape), shape, x, weight, bias, problem.eps, problem.centred, {context, result.y},
         context.use(result.statistics));
  return result;
}

NormGradients backward_in_passes(const Context& context, const NormGradientProblem& problem) {
  const RowShape shape = rows_of(problem.dy);
  const DType compute = problem.statistics.dtype();
  const Floats x(context, problem.kept), weight(context, problem.weight), dy(context, problem.dy);
  NormGradients result{context.allocate(problem.dy.shape(), problem.sum_type)};
  const int width = pack_width(shape.width, {x, weight, dy});
  const void* saved = context.use(problem.statistics);
  launch(context, kGradient(compute, width), grid_of(shape), shape, x, weight, problem.centred,
         saved, dy, {context, result.dx});
  if (!problem.weight.defined()) return result;
  const Tensor sums = context.allocate({ceil_div(shape.rows, kRowsPerSum), shape.width}, compute);
  launch(context, kWeightSums(compute, width), thread_per_item(sums.numel() / width), shape, x,
         saved, dy, {context, sums});
  result.dweight = column_sums(sums);
  return result;
}

class Norms : public NormKernels {
  NormResult forward(const NormProblem& given) const override {
    const Context context(given.x.device());
    NormProblem problem = given;
    make_contiguous({&problem.x, &problem.addend, &problem.weight, &problem.bias});
    if (const auto result = norm_in_registers(context, problem)) return *result;
    return forward_in_passes(context, problem, sum_of_terms(problem));
  }

  NormGradients backward(const NormGradientProblem& given) const override {
    const Context context(given.dy.device());
    NormGradientProblem problem = given;
    make_contiguous({&problem.kept, &problem.weight, &problem.dy, &problem.dsum});
    if (const auto gradients = norm_in_registers(context, problem)) return *gradients;
    NormGradients gradients = backward_in_passes(context, problem);
    add_dsum_and_dbias(problem, gradients);
    return gradients;
  }
};

}  // namespace

const NormKernels& norm_kernels() {
  static const Norms kernels;
  return kernels;
}

}  // namespace blksprs::cuda

#include "core/kernels/sparse/rows.hpp"

#include "core/pattern/plan.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/sparse/arguments.cuh"
#include "cuda/sparse/warp_row.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

int widest_pack(DType dtype) { return Word::kMostBytes / element_size(dtype); }

/// For contiguous values and their like.
int pack_width_of(const Tensor& values, const Tensor& others) {
  const uintptr_t alignment = values.size(1) * element_size(values.dtype()) |
                              address_of(values.data<void>()) | address_of(others.data<void>());
  return alignment % Word::kMostBytes == 0 ? widest_pack(values.dtype()) : 1;
}

template <bool... kLast>
Variants stored_packs(int) {
  Variants all;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16})
    all = joined({all, every({{dtype}, {1, widest_pack(dtype)}, {kLast}...})});
  return all;
}

constexpr auto kFile = "cuda/sparse/rows.cuh";
constexpr Kernel<LayoutView, int64_t, bool, const void*, void*> kReduce(kFile, "sparse_reduce_rows",
                                                                        stored_packs<>);
constexpr Kernel<LayoutView, int64_t, Visibility, const void*, void*> kSoftmax(
    kFile, "sparse_softmax_rows", [](int capability) {
      return joined({stored_packs<false>(capability), stored_packs<true>(capability)});
    });
constexpr Kernel<LayoutView, int64_t, const void*, const void*, void*> kGradient(
    kFile, "sparse_softmax_gradient", stored_packs<>);
const Listed kListed{&kReduce, &kSoftmax, &kGradient};

class SparseRows : public SparseRowKernels {
  Tensor reduce(ReduceOp op, const Tensor& values, const Layout& layout) const override {
    const Context context(values.device());
    const Tensor x = contiguous_of(values);
    Tensor y = context.allocate({impl_of(layout).batch_count, impl_of(layout).rows()},
                                compute_type(x.dtype()));
    launch(context, kReduce(x.dtype(), pack_width_of(x, x)), warp_per_row(layout),
           {context, layout}, padded_row_count(layout), op == ReduceOp::max, context.use(x),
           context.use(y));
    return y;
  }

  Tensor softmax(const Tensor& values, const Layout& layout,
                 const Pattern& pattern) const override {
    const Context context(values.device());
    const Tensor x = contiguous_of(values);
    Tensor y = allocate_like(x);
    const BlockMasks masks =
        pattern.defined() ? block_masks(pattern, layout, x.device()) : BlockMasks();
    const Visibility visibility =
        pattern.defined()
            ? Visibility{context.use<int64_t>(masks.indices), context.use<uint64_t>(masks.masks)}
            : Visibility();
    launch(
        context,
        kSoftmax(x.dtype(), pack_width_of(x, x), pattern.defined() || impl_of(layout).is_ragged()),
        warp_per_row(layout), {context, layout}, padded_row_count(layout), visibility,
        context.use(x), context.use(y));
    return y;
  }

  Tensor softmax_backward(const Tensor& result, const Tensor& gradient,
                          const Layout& layout) const override {
    const Context context(result.device());
    const Tensor y = contiguous_of(result);
    const Tensor dy = contiguous_of(gradient);
    Tensor dx = allocate_like(y);
    launch(context, kGradient(y.dtype(), pack_width_of(y, dy)), warp_per_row(layout),
           {context, layout}, padded_row_count(layout), context.use(y), context.use(dy),
           context.use(dx));
    return dx;
  }
};

}  // namespace

const SparseRowKernels& sparse_row_kernels() {
  static const SparseRows kernels;
  return kernels;
}

}  // namespace blksprs::cuda

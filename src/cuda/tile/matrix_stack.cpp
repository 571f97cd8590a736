#include "cuda/tile/matrix_stack.cuh"

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

template <class T>
MatrixStack<T>::MatrixStack(const Context& context, const Tensor& x)
    : first_{context.use<T>(x), x.strides()[x.dim() - 2], static_cast<int>(x.size(-2)),
             static_cast<int>(x.size(-1))},
      batch_stride_(x.strides()[0]),
      head_stride_(x.strides()[x.dim() - 3]),
      heads_(x.size(-3)) {}

template MatrixStack<void>::MatrixStack(const Context&, const Tensor&);
template MatrixStack<float>::MatrixStack(const Context&, const Tensor&);
template MatrixStack<double>::MatrixStack(const Context&, const Tensor&);

}  // namespace blksprs::cuda

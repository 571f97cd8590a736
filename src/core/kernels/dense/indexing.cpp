#include "core/kernels/dense/indexing.hpp"

#include "core/tensor/copy.hpp"

namespace blksprs {

Tensor IndexingKernels::count(const Tensor& x, int64_t length) const {
  const Shape shape{1, x.numel(), 1};
  const Tensor ones = strided_view(filled({}, 1, DType::i64, x.device()), shape, {0, 0, 0});
  return reshaped(scatter_add(nullptr, ones, reshaped(x, shape), length), {length});
}

void IndexingKernels::join(std::span<const Tensor> pieces, int axis, const Tensor& joined) const {
  for (int64_t begin = 0; const Tensor& piece : pieces) {
    copy_into(slice_view(joined, axis, begin, piece.size(axis)), piece);
    begin += piece.size(axis);
  }
}

}  // namespace blksprs

#include "blksprs/ops/conversion.hpp"

#include "autograd/node.hpp"
#include "core/kernels/blocks.hpp"
#include "core/layout_impl.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor with_one_batch_axis(const Tensor& dense) {
  return reshaped(dense, {leading(dense.shape(), 2).numel(), dense.size(-2), dense.size(-1)});
}

}  // namespace

BlksprsTensor to_sparse(const Tensor& dense, const Layout& layout) {
  check_min_rank("to_sparse", "dense", dense, 2);
  check_defined("to_sparse", "layout", layout);
  const Layout blocks = expanded("to_sparse", layout, dense.shape());
  const Tensor values = backend(dense.device()).blocks.take(with_one_batch_axis(dense), blocks);
  return attach_gradient(sparse_over(blocks, values), {dense},
                         [](const BlksprsTensor& dy) { return Gradients{to_dense(dy)}; });
}

Tensor to_dense(const BlksprsTensor& sparse, double fill) {
  check_defined("to_dense", "sparse", sparse);
  check_representable("to_dense", fill, sparse.dtype());
  const Tensor dense = filled(sparse.shape(), fill, sparse.dtype(), sparse.device());
  backend(dense.device()).blocks.put(sparse.values(), sparse.layout(), with_one_batch_axis(dense));
  return attach_gradient(dense, {sparse}, [layout = sparse.layout()](const Tensor& dy) {
    return std::vector{to_sparse(dy, layout)};
  });
}

}  // namespace blksprs

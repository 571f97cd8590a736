#include "blksprs/sparse/conversion.hpp"

#include "blksprs/ops/reduction.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

/// The gradient of `spread` for a tensor of `shape`, which has as many axes as dy. It never goes
/// through a dense tensor of dy's shape, unless that is `shape`.
Tensor collect(const BlksprsTensor& dy, const Shape& shape) {
  const bool one_row = shape[shape.size() - 2] != dy.size(-2);
  if (shape.back() != dy.size(-1)) return sum_to_size(row_sums(dy), shape);
  if (one_row) return sum_to_size(row_sums(transpose(dy)).transpose(-2, -1), shape);
  return to_dense(folded_to(dy, shape));
}

void check_row_striped(std::string_view op, const Layout& layout) {
  check_defined(op, "the layout", layout);
  if (!layout.is_row_striped())
    fail(op, "expected each block row to be full or empty, got one that is neither");
}

}  // namespace

BlksprsTensor spread(std::string_view op, const Tensor& dense, const Layout& layout) {
  const OpScope scope("to_sparse", dense);
  const Shape& shape = layout.shape();
  if (!broadcasts_to(dense.shape(), shape)) {
    fail(op, "expected a tensor that broadcasts to {}, got {}", shape, dense.shape());
  }
  // Merging broadcast batch axes may copy, so rows and columns are broadcast only after that.
  const Shape own = with_rank(dense.shape(), shape.size());
  const Shape batched = concatenated(leading(shape, 2), Shape(own.end() - 2, own.end()));
  const Tensor stacked = with_one_batch_axis(dense.detach().expand(batched));
  const auto kernel = [&] {
    return backend(dense.device())
        .blocks.to_sparse(stacked.expand({-1, impl_of(layout).rows(), shape.back()}), layout);
  };
  return attach_gradient(computed_on(layout, dense, kernel), {dense},
                         [own, source = dense.shape()](const BlksprsTensor& dy) {
                           return Gradients{collect(dy, own).reshape(source)};
                         });
}

BlksprsTensor to_sparse(const Tensor& dense, const Layout& layout) {
  check_min_rank("to_sparse", "dense", dense, 2);
  check_defined("to_sparse", "layout", layout);
  return spread("to_sparse", dense, expanded("to_sparse", layout, dense.shape()));
}

Tensor to_dense(const BlksprsTensor& sparse, double fill) {
  const OpScope scope("to_dense", sparse);
  check_defined("to_dense", "sparse", sparse);
  check_representable("to_dense", fill, sparse.dtype());
  const Tensor dense = unless_spared(sparse.shape(), sparse.options(), [&] {
    return backend(sparse.device()).blocks.to_dense(sparse.values(), sparse.layout(), fill);
  });
  return attach_gradient(reshaped(dense, sparse.shape()), {sparse},
                         [layout = sparse.layout()](const Tensor& dy) {
                           return SparseGradients{to_sparse(dy, layout)};
                         });
}

BlksprsTensor to_sparse_row_striped(const Tensor& dense, const Layout& layout) {
  check_row_striped("to_sparse_row_striped", layout);
  return to_sparse(dense, layout);
}

Tensor to_dense_row_striped(const BlksprsTensor& sparse, double fill) {
  check_row_striped("to_dense_row_striped", sparse.layout());
  return to_dense(sparse, fill);
}

}  // namespace blksprs

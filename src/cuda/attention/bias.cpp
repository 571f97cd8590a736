#include "cuda/attention/bias.hpp"

#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

bool is_addressable(const Tensor& x) {
  for (int axis = 0; axis + 1 < x.dim(); ++axis) {
    if (x.size(axis) > 1 && x.strides()[axis] % 8 != 0) return false;
  }
  return x.size(-2) % 8 == 0 && x.size(-1) % 8 == 0 && x.strides().back() == 1 &&
         reinterpret_cast<uintptr_t>(x.data<void>()) % 16 == 0;
}

/// A view of zeros in x's shape, padded to whole quarters.
Tensor padded_zeros(const Tensor& x) {
  const Shape padded =
      concatenated(leading(x.shape(), 2), {round_up(x.size(-2), 8), round_up(x.size(-1), 8)});
  return strided_view(filled(padded, 0, x.dtype(), x.device()), x.shape(),
                      contiguous_strides(padded));
}

Tensor addressable(const Tensor& x) {
  if (is_addressable(x)) return x;
  const Tensor copy = padded_copy(x, round_up(x.size(-2), 8), round_up(x.size(-1), 8));
  return strided_view(copy, x.shape(), copy.strides());
}

}  // namespace

AnyTensor addressable_bias(const AnyTensor& bias) {
  if (!bias.defined()) return bias;
  if (!bias.is_sparse()) return addressable(bias.dense());
  return detail::Access::pair(bias.sparse().layout(), addressable(contiguous_of(bias.values())));
}

BiasGradient::BiasGradient(const Tensor& dbias)
    : dbias_(dbias),
      staged_(!dbias.defined() || is_addressable(dbias) ? dbias : padded_zeros(dbias)) {}

void BiasGradient::finish() const {
  if (dbias_.defined() && staged_.data<void>() != dbias_.data<void>()) copy_into(dbias_, staged_);
}

}  // namespace blksprs::cuda

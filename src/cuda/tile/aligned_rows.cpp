#include "cuda/tile/aligned_rows.hpp"

#include "core/tensor/copy.hpp"

namespace blksprs::cuda {
namespace {

/// The multiple of elements on which rows must start and end.
int64_t grain_of(const Tensor& x) { return 16 / element_size(x.dtype()); }

Tensor columns(const Tensor& x, int64_t begin, int64_t end) {
  return slice_view(x, x.dim() - 1, begin, end - begin);
}

}  // namespace

bool has_aligned_rows(const Tensor& x) {
  const int64_t grain = grain_of(x);
  for (int axis = 0; axis + 1 < x.dim(); ++axis) {
    if (x.size(axis) > 1 && x.strides()[axis] % grain != 0) return false;
  }
  const auto address = reinterpret_cast<uintptr_t>(x.data<void>());
  return x.strides().back() == 1 && x.size(-1) % grain == 0 &&
         address % (grain * element_size(x.dtype())) == 0;
}

Tensor writable(const Tensor& x) {
  if (has_aligned_rows(x)) return x;
  return allocate(concatenated(leading(x.shape(), 1), {round_up(x.size(-1), grain_of(x))}),
                  x.dtype(), x.device());
}

Tensor readable(const Tensor& x) {
  if (has_aligned_rows(x)) return x;
  Tensor padded = writable(x);
  fill(columns(padded, x.size(-1), padded.size(-1)), 0);
  copy_into(columns(padded, 0, x.size(-1)), x);
  return padded;
}

void write_back(const Tensor& x, const Tensor& written) {
  if (!has_aligned_rows(x)) copy_into(x, columns(written, 0, x.size(-1)));
}

}  // namespace blksprs::cuda

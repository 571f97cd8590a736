#include "cuda/tile/aligned_rows.hpp"

#include "core/tensor/copy.hpp"
#include "core/tensor/strided_loop.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

using Pair = std::array<int64_t, 2>;

constexpr Kernel<const void*, StridedLoop<1>, Pair, Pair, Pair, int64_t, void*> kPad(
    "cuda/tile/aligned_rows.cuh", "pad_matrices", [](int) {
      return every({{"u16", "u32", "u64"}});
    });
const Listed kListed{&kPad};

/// The multiple of elements on which rows must start and end.
int64_t grain_of(const Tensor& x) { return 16 / element_size(x.dtype()); }

}  // namespace

bool has_aligned_rows(const Tensor& x) {
  const int64_t grain = grain_of(x);
  const Shape& shape = x.shape();
  const Shape& strides = x.strides();
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] % grain != 0) return false;
  }
  const auto address = reinterpret_cast<uintptr_t>(x.data<void>());
  return strides.back() == 1 && shape.back() % grain == 0 &&
         address % (grain * element_size(x.dtype())) == 0;
}

Tensor writable(const Tensor& x) {
  if (has_aligned_rows(x)) return x;
  return allocate(concatenated(leading(x.shape(), 1), {round_up(x.size(-1), grain_of(x))}),
                  x.dtype(), x.device());
}

Tensor padded_copy(const Tensor& x, int64_t rows, int64_t cols) {
  const Context context(x.device());
  const Shape batch = leading(x.shape(), 2);
  Tensor padded = context.allocate(concatenated(batch, {rows, cols}), x.dtype());
  const int64_t packs = padded.numel() / grain_of(x);
  launch(context, kPad(Word(x.dtype()).name()), early(thread_per_item(packs)), context.use(x),
         {batch, {leading(x.strides(), 2)}}, {x.strides().end()[-2], x.strides().back()},
         {x.size(-2), x.size(-1)}, {rows, cols}, packs, context.use(padded));
  return padded;
}

Tensor readable(Tensor x) {
  if (has_aligned_rows(x)) return x;
  return padded_copy(x, x.size(-2), round_up(x.size(-1), grain_of(x)));
}

void write_back(const Tensor& x, const Tensor& written) {
  if (!has_aligned_rows(x)) copy_into(x, slice_view(written, x.dim() - 1, 0, x.size(-1)));
}

}  // namespace blksprs::cuda

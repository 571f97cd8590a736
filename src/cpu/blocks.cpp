// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block n at (batch, row, col) and
// block size S. Positions beyond the shape are padding.
//
// Tiling: one block at a time, copied by element width.
#include "core/kernels/blocks.hpp"

#include "core/layout_impl.hpp"
#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// Calls `visit(position among contiguous values, offset in a dense tensor with these strides)` for
/// each stored element that is not padding.
template <class Visit>
void for_each_element(const Layout& layout, const Shape& strides, Visit visit) {
  const std::vector<Block> blocks = layout.blocks();
  const int64_t size = layout.block_size();
  parallel_for(std::ssize(blocks), size * size, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      const int64_t top = blocks[n].row * size;
      const int64_t left = blocks[n].col * size;
      const int64_t height = std::min(size, impl_of(layout).rows() - top);
      const int64_t width = std::min(size, impl_of(layout).cols() - left);
      for (int64_t i = 0; i < height; ++i) {
        const int64_t start = blocks[n].batch * strides[0] + (top + i) * strides[1];
        for (int64_t j = 0; j < width; ++j) {
          visit((n * size + i) * size + j, start + (left + j) * strides[2]);
        }
      }
    }
  });
}

enum class Side { values, dense };

/// Copies each stored element of `source` to `target`, each of which is values or a dense tensor.
void copy_elements(const Layout& layout, const Tensor& source, Side from, const Tensor& target,
                   Side to) {
  const Shape& strides = (from == Side::dense ? source : target).strides();
  with_stored_type(source.dtype(), [&]<class T>(T) {
    const auto* in = static_cast<const T*>(source.data<void>());
    auto* out = static_cast<T*>(target.data<void>());
    for_each_element(layout, strides, [&](int64_t stored, int64_t dense) {
      out[to == Side::dense ? dense : stored] = in[from == Side::dense ? dense : stored];
    });
  });
}

class Blocks : public BlockKernels {
  Tensor take(const Tensor& dense, const Layout& layout) const override {
    Tensor values = filled(values_shape(layout), 0, dense.dtype(), dense.device());
    copy_elements(layout, dense, Side::dense, values, Side::values);
    return values;
  }

  void put(const Tensor& values, const Layout& layout, const Tensor& dense) const override {
    copy_elements(layout, contiguous_of(values), Side::values, dense, Side::dense);
  }

  Tensor zero_padding(const Tensor& values, const Layout& layout) const override {
    Tensor result = zeros_like(values);
    copy_elements(layout, contiguous_of(values), Side::values, result, Side::values);
    return result;
  }
};

}  // namespace

const BlockKernels& block_kernels() {
  static const Blocks kernels;
  return kernels;
}

}  // namespace blksprs::cpu

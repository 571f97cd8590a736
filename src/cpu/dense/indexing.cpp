// gather:       out[o, n, i] = x[o, index[o, n, i], i]
// scatter:      out[o, index[o, n, i], i] = values[o, n, i]
// scatter_add:  out[o, index[o, n, i], i] += values[o, n, i]
//
// Tiling: none; one loop in row-major order, so the first bad index is the one reported.
#include "core/kernels/dense/indexing.hpp"

#include "core/tensor/checks.hpp"
#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// Calls `visit(position in `shape`, offset by `strides` in [outer, extent, inner])`.
template <class Visit>
void for_each_index(const char* op, const Tensor& index, const Shape& shape, int64_t extent,
                    const Shape& strides, Visit visit) {
  const Rows<int64_t> indices(index);
  const Shape steps = broadcast_strides(index.shape(), contiguous_strides(index.shape()), shape);
  int64_t position = 0;
  for (int64_t o = 0; o < shape[0]; ++o) {
    for (int64_t n = 0; n < shape[1]; ++n) {
      for (int64_t i = 0; i < shape[2]; ++i, ++position) {
        const int64_t at = o * steps[0] + n * steps[1] + i * steps[2];
        const int64_t chosen = indices.data()[at];
        if (chosen >= 0 && chosen < extent) {
          visit(position, o * strides[0] + chosen * strides[1] + i * strides[2]);
        } else if (op != nullptr) {
          fail_index(op, chosen, at, extent);
        }
      }
    }
  }
}

class Indexing : public IndexingKernels {
  Tensor gather(const char* op, const Tensor& x, const Tensor& index) const override {
    const Shape shape{x.size(0), index.size(1), x.size(2)};
    Tensor out = allocate(shape, x.dtype(), x.device());
    if (op == nullptr) fill(out, 0);  // only then can an element be skipped
    with_stored_type(x.dtype(), [&]<class T>(T) {
      const auto* from = static_cast<const T*>(x.data<void>());
      auto* to = static_cast<T*>(out.data<void>());
      for_each_index(op, index, shape, x.size(1), x.strides(),
                     [&](int64_t own, int64_t chosen) { to[own] = from[chosen]; });
    });
    return out;
  }

  Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index, int64_t extent,
                     const Tensor& base) const override {
    const Shape shape{values.size(0), extent, values.size(2)};
    return with_compute_type(values.dtype(), [&]<class T>(T) {
      constexpr DType kWide = kTypeOf<StoredSum<T>>;
      const Rows<T> source(values);
      const Rows<StoredSum<T>> out(base.defined() ? copy_of(base, kWide)
                                                  : filled(shape, 0, kWide, Device::cpu()));
      for_each_index(
          op, index, values.shape(), extent, contiguous_strides(shape),
          [&](int64_t own, int64_t chosen) { add_to(out.data()[chosen], source.data()[own]); });
      return out.as(values.dtype());
    });
  }

  void scatter(const char* op, const Tensor& target, const Tensor& values,
               const Tensor& index) const override {
    const Tensor source = contiguous_of(values);
    const auto each = [&](auto visit) {
      for_each_index(op, index, values.shape(), target.size(1), target.strides(), visit);
    };
    each([](int64_t, int64_t) {});  // so that a bad index leaves the target as it was
    with_stored_type(values.dtype(), [&]<class T>(T) {
      const auto* from = static_cast<const T*>(source.data<void>());
      auto* to = static_cast<T*>(target.data<void>());
      each([&](int64_t own, int64_t chosen) { to[chosen] = from[own]; });
    });
  }
};

}  // namespace

const IndexingKernels& indexing_kernels() {
  static const Indexing kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// y = op(a, b, c), element by element.
//
// Tiling: the innermost axis is cut into runs of up to 1,024 elements. A run that is strided or of
// another type is copied to a buffer, so each op is written once, for contiguous Eigen arrays.
#include "core/kernels/dense/elementwise.hpp"

#include "cpu/convert.hpp"
#include "cpu/expr/functions.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

template <class T>
void run(ElementOp op, const Tensor& out, std::span<const Operand> inputs) {
  const ElementwiseLoop loop = elementwise_loop(out, inputs);
  const int64_t width = loop.extents[0];
  const int64_t runs_per_row = ceil_div(width, kRunLength);

  const auto compute_run = [&](int64_t index) {
    const int64_t begin = index % runs_per_row * kRunLength;
    const int64_t count = std::min(kRunLength, width - begin);
    const auto offsets = loop.offsets(index / runs_per_row * width + begin);
    const auto run_of = [&](const Tensor& x, size_t operand) {
      return Run{x.data<void>(), x.dtype(), offsets[operand], loop.strides[0][operand], count};
    };
    alignas(64) std::array<std::array<T, kRunLength>, kMostInputs + 1> buffers;
    const auto input = [&](size_t n) {
      T* values = buffers[n + 1].data();
      if (n >= inputs.size()) return RowMap<T>(values, 0);
      if (inputs[n].is_number()) {
        std::fill_n(values, count, number_as<T>(inputs[n]));
      } else if (const Run source = run_of(inputs[n].tensor(), n + 1); source.direct<T>()) {
        values = source.direct<T>();
      } else {
        source.read(values);
      }
      return RowMap<T>(values, count);
    };
    const Run target = run_of(out, 0);
    T* direct = target.direct<T>();
    evaluate(op, RowMap<T>(direct ? direct : buffers[0].data(), count), input(0), input(1),
             input(2));
    if (!direct) target.write(buffers[0].data());
  };
  parallel_for(out.numel() / width * runs_per_row, std::min(width, kRunLength),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin; index < end; ++index) compute_run(index);
               });
}

class Elementwise : public ElementwiseKernels {
  void apply(ElementOp op, DType compute, const Tensor& out,
             std::span<const Operand> inputs) const override {
    with_compute_type(compute, [&]<class T>(T) { run<T>(op, out, inputs); });
  }
};

}  // namespace

const ElementwiseKernels& elementwise_kernels() {
  static const Elementwise kernels;
  return kernels;
}

}  // namespace blksprs::cpu

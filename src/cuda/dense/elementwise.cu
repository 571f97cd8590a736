// y = op(a, b, c), element by element.
//
// Tiling: a thread takes one pack of the innermost axis, 32 bytes of the compute type, if every
// operand is contiguous or broadcast along that axis and aligned; otherwise one element. The op is
// a run-time switch, the same for all threads, which hides behind the memory traffic.
#include "core/kernels/dense/elementwise.hpp"
#include "cuda/expr/functions.cuh"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

template <class T>
struct Call {
  ElementOp op;
  int64_t count;
  ElementwiseLoop loop;
  Values out;
  Values inputs[kMostInputs];  // null for a number, or where the op has fewer
  T numbers[kMostInputs];
};

/// Calls `map` with the op as a function of (a, b, c). It finds the op by halving, because the
/// compiler makes no jump table of a chain of tests, and a warp would walk through all their code.
template <class T, int kFirst = 0, int kLast = static_cast<int>(ElementOp::silu_grad), class Map>
__device__ void with_function(ElementOp op, Map map) {
  constexpr auto kOp = static_cast<ElementOp>(kFirst);
  if constexpr (kFirst < kLast) {
    constexpr int kMiddle = (kFirst + kLast) / 2;
    if (static_cast<int>(op) <= kMiddle) return with_function<T, kFirst, kMiddle>(op, map);
    with_function<T, kMiddle + 1, kLast>(op, map);
  } else if constexpr (is_defined_for<T>(kOp)) {
    map([](T a, T b, T c) { return accurately<kOp>(a, b, c); });
  }
}

/// Enough loads in flight to keep the memory busy. Wider types need more registers than that
/// leaves.
template <class T>
constexpr int kResidentBlocks = sizeof(T) == 4 ? 6 : 4;

template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<T>)
    map_elements(const __grid_constant__ Call<T> call) {
  await_last_kernel();
  const int64_t position = item_index() * kWidth;
  if (position >= call.count) return;
  const auto offsets = call.count <= UINT32_MAX ? call.loop.offsets(static_cast<uint32_t>(position))
                                                : call.loop.offsets(position);
  Pack<T, kWidth> in[kMostInputs];
#pragma unroll
  for (int n = 0; n < kMostInputs; ++n) {
    const Values& input = call.inputs[n];
    if (!input) {
      in[n] = Pack<T, kWidth>::of(call.numbers[n]);
    } else if (kWidth > 1 && call.loop.strides[0][n + 1] == 0) {
      in[n] = Pack<T, kWidth>::of(input.get<T>(offsets[n + 1]));
    } else {
      in[n] = input.load<T, kWidth>(offsets[n + 1]);
    }
  }
  with_function<T>(call.op, [&](auto f) {
#pragma unroll
    for (int n = 0; n < kWidth; ++n) in[0][n] = static_cast<T>(f(in[0][n], in[1][n], in[2][n]));
  });
  call.out.store(offsets[0], in[0]);
}

bool moves_in_packs(const ElementwiseLoop& loop, int operand, const Values& memory, int width) {
  if (operand > 0 && loop.strides[0][operand] == 0) return true;
  for (int axis = 1; axis < loop.rank; ++axis) {
    if (loop.strides[axis][operand] % width != 0) return false;
  }
  return loop.strides[0][operand] == 1 && memory.is_aligned_for(width);
}

template <class T>
void run(ElementOp op, const Tensor& out, std::span<const Operand> inputs) {
  constexpr int kWidth = 32 / sizeof(T);
  const Context context(out.device());
  Call<T> call{op, out.numel(), elementwise_loop(out, inputs), {context, out}, {}, {}};
  bool packed =
      call.loop.extents[0] % kWidth == 0 && moves_in_packs(call.loop, 0, call.out, kWidth);
  for (int n = 0; n < std::ssize(inputs); ++n) {
    call.inputs[n] = {context, inputs[n].tensor()};
    call.numbers[n] = number_as<T>(inputs[n]);
    packed = packed && moves_in_packs(call.loop, n + 1, call.inputs[n], kWidth);
  }
  if (!packed)
    return launch(context, "elementwise", map_elements<T, 1>, early(thread_per_item(call.count)),
                  call);
  launch(context, "elementwise_packs", map_elements<T, kWidth>,
         early(thread_per_item(call.count / kWidth)), call);
}

class Elementwise : public ElementwiseKernels {
  void apply(ElementOp op, DType compute, const Tensor& out,
             std::span<const Operand> inputs) const override {
    with_compute_type(compute, [&]<class T>(T) { run<T>(op, out, inputs); });
  }
};

}  // namespace

const ElementwiseKernels& elementwise_kernels() {
  static const Elementwise kernels{};
  return kernels;
}

}  // namespace blksprs::cuda

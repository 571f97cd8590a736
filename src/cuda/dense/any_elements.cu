// y = op(a, b, c), element by element, for types and an op that are chosen at run time.
//
// Tiling: a thread takes one element. In a copy it takes 32 bytes of the compute type, in one or
// two packs of the innermost axis, if both sides are contiguous or broadcast along that axis and
// aligned.
#include "cuda/dense/elementwise.hpp"
#include "cuda/expr/functions.cuh"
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

template <class T>
__global__ void __launch_bounds__(kBlockThreads) map_any(const __grid_constant__ Call<T> call) {
  await_last_kernel();
  if (item_index() >= call.count) return;
  const auto offsets = call.loop.offsets(static_cast<uint32_t>(item_index()));
  T in[kMostInputs];
#pragma unroll
  for (int n = 0; n < kMostInputs; ++n)
    in[n] = call.inputs[n] ? call.inputs[n].template get<T>(offsets[n + 1]) : call.numbers[n];
  with_function<T>(call.op, [&](auto f) { in[0] = static_cast<T>(f(in[0], in[1], in[2])); });
  call.out.set(offsets[0], in[0]);
}

template <class T, int kPacks>
constexpr int kPackWidth = 32 / kPacks / sizeof(T);

template <class T, int kPacks>
__global__ void __launch_bounds__(kBlockThreads) copy_any(const __grid_constant__ Call<T> call) {
  constexpr int kWidth = kPackWidth<T, kPacks>;
  using Elements = Pack<T, kWidth>;
  await_last_kernel();
  const int64_t first = (int64_t{blockIdx.x} * kPacks * kBlockThreads + threadIdx.x) * kWidth;
  const auto position = [&](int n) { return first + n * kBlockThreads * kWidth; };
  ElementwiseLoop::Offsets offsets[kPacks];
#pragma unroll
  for (int n = 0; n < kPacks; ++n) {
    const int64_t real = min(position(n), call.count - kWidth);
    offsets[n] = call.loop.offsets(real, call.count);
  }
  if (position(0) >= call.count) return;
  Elements packs[kPacks];
  for (Elements& pack : packs) pack = Elements::of(call.numbers[0]);
  if (call.inputs[0]) {
    call.inputs[0].with_pointer([&]<class Element>(const Element* x) {
      using Stored = Pack<Element, kWidth>;
      Stored loaded[kPacks];
      for (int n = 0; n < kPacks; ++n) {
        loaded[n] = call.loop.strides[0][1] != 0
                        ? *reinterpret_cast<const Stored*>(x + offsets[n][1])
                        : Stored::of(x[offsets[n][1]]);
      }
      for (int n = 0; n < kPacks; ++n) packs[n] = convert_pack<T>(loaded[n]);
    });
  }
#pragma unroll
  for (int n = 0; n < kPacks; ++n) {
    if (position(n) < call.count) call.out.store(offsets[n][0], packs[n]);
  }
}

bool moves_in_packs(const ElementwiseLoop& loop, int operand, const Values& memory, int width) {
  if (operand > 0 && loop.strides[0][operand] == 0) return true;
  for (int axis = 1; axis < loop.rank; ++axis) {
    if (loop.strides[axis][operand] % width != 0) return false;
  }
  return loop.strides[0][operand] == 1 && memory.is_aligned_for(width);
}

template <class T>
Call<T> call_of(const Context& context, ElementOp op, const Tensor& out,
                std::span<const Operand> inputs) {
  Call<T> call{op, out.numel(), elementwise_loop(out, inputs), {context, out}, {}, {}};
  for (int n = 0; n < std::ssize(inputs); ++n) {
    call.inputs[n] = {context, inputs[n].tensor()};
    call.numbers[n] = number_as<T>(inputs[n]);
  }
  return call;
}

template <int kPacks, class T>
bool copy_in_packs(const Context& context, const Call<T>& call) {
  constexpr int kWidth = kPackWidth<T, kPacks>;
  const bool is_packed = call.loop.extents[0] % kWidth == 0 &&
                         moves_in_packs(call.loop, 0, call.out, kWidth) &&
                         moves_in_packs(call.loop, 1, call.inputs[0], kWidth);
  if (is_packed)
    launch(context, "copy_packs", copy_any<T, kPacks>,
           early(thread_per_item(ceil_div(call.count, int64_t{kWidth} * kPacks))), call);
  return is_packed;
}

}  // namespace

void map_elements(ElementOp op, DType compute, const Tensor& out, std::span<const Operand> inputs) {
  const Context context(out.device());
  with_compute_type(compute, [&]<class T>(T) {
    launch(context, "elementwise", map_any<T>, early(thread_per_item(out.numel())),
           call_of<T>(context, op, out, inputs));
  });
}

bool copy_packs(DType compute, const Tensor& out, const Operand& input) {
  const Context context(out.device());
  return with_compute_type(compute, [&]<class T>(T) {
    const Call<T> call = call_of<T>(context, ElementOp::copy, out, {&input, 1});
    // A pack of more than 16 bytes would be written in halves of sectors, at half the speed.
    if constexpr (std::is_same_v<T, float>) {
      if (element_size(out.dtype()) < 4) return copy_in_packs<1>(context, call);
    }
    return copy_in_packs<2>(context, call);
  });
}

}  // namespace blksprs::cuda

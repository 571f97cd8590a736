// y = op(a, b, c), element by element.
//
// Tiling: a thread takes one pack of the innermost axis, 32 bytes of the compute type, if every
// operand is contiguous or broadcast along that axis and aligned; otherwise one element. The op is
// a run-time switch, the same for all threads, which hides behind the memory traffic.
#include "core/kernels/dense/elementwise.hpp"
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

template <class T>
__device__ T logistic(T x) {
  return 1 / (1 + ::exp(-x));
}

template <class T>
__device__ T normal_cdf(T x) {
  return (1 + ::erf(x * T(0.70710678118654752))) / 2;
}

/// The tanh form of GELU is x (1 + tanh u) / 2, with u = kRoot (x + kCubic x³).
constexpr double kRoot = 0.79788456080286536;
constexpr double kCubic = 0.044715;

template <class T>
__device__ T gelu_tanh_term(T x) {
  return ::tanh(T(kRoot) * x * (1 + T(kCubic) * x * x));
}

/// Calls `map` with the op as a function of (a, b, c).
template <class T, class Map>
__device__ void with_float_function(ElementOp op, Map map) {
  using Op = ElementOp;
  switch (op) {
    case Op::finite: return map([](T a, T, T) { return ::isfinite(a) ? a : 0; });
    case Op::div: return map([](T a, T b, T) { return a / b; });
    case Op::pow: return map([](T a, T b, T) { return ::pow(a, b); });
    case Op::exp: return map([](T a, T, T) { return ::exp(a); });
    case Op::log: return map([](T a, T, T) { return ::log(a); });
    case Op::sqrt: return map([](T a, T, T) { return ::sqrt(a); });
    case Op::rsqrt: return map([](T a, T, T) { return ::rsqrt(a); });
    case Op::sin: return map([](T a, T, T) { return ::sin(a); });
    case Op::cos: return map([](T a, T, T) { return ::cos(a); });
    case Op::tanh: return map([](T a, T, T) { return ::tanh(a); });
    case Op::sigmoid: return map([](T a, T, T) { return logistic(a); });
    case Op::relu: return map([](T a, T, T) { return a < 0 ? 0 : a; });
    case Op::gelu: return map([](T a, T, T) { return a * normal_cdf(a); });
    case Op::gelu_tanh: return map([](T a, T, T) { return a / 2 * (1 + gelu_tanh_term(a)); });
    case Op::silu: return map([](T a, T, T) { return a * logistic(a); });
    case Op::tanh_grad: return map([](T y, T dy, T) { return dy * (1 - y * y); });
    case Op::sigmoid_grad: return map([](T y, T dy, T) { return dy * y * (1 - y); });
    case Op::relu_grad: return map([](T y, T dy, T) { return y <= 0 ? 0 : dy; });
    case Op::abs_grad: return map([](T x, T dy, T) { return dy * ((x > 0) - (x < 0)); });
    case Op::gelu_grad:
      return map(
          [](T x, T dy, T) { return dy * (normal_cdf(x) + x * T(kRoot / 2) * ::exp(-x * x / 2)); });
    case Op::gelu_tanh_grad:
      return map([](T x, T dy, T) {
        const T t = gelu_tanh_term(x);
        return dy * (1 + t + x * (1 - t * t) * T(kRoot) * (1 + T(3 * kCubic) * x * x)) / 2;
      });
    default:  // silu_grad
      return map([](T x, T dy, T) {
        const T s = logistic(x);
        return dy * (s + x * s * (1 - s));
      });
  }
}

template <class T, class Map>
__device__ void with_function(ElementOp op, Map map) {
  using Op = ElementOp;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (op) {
    case Op::copy: return map([](T a, T, T) { return a; });
    case Op::neg: return map([](Wrapping a, T, T) { return -a; });
    case Op::abs: return map([](T a, T, T) { return a <= 0 ? 0 - Wrapping(a) : Wrapping(a); });
    case Op::add: return map([](Wrapping a, Wrapping b, T) { return a + b; });
    case Op::sub: return map([](Wrapping a, Wrapping b, T) { return a - b; });
    case Op::mul: return map([](Wrapping a, Wrapping b, T) { return a * b; });
    case Op::maximum: return map([](T a, T b, T) { return Larger()(a, b); });
    case Op::minimum: return map([](T a, T b, T) { return Smaller()(a, b); });
    case Op::equal: return map([](T a, T b, T) { return a == b; });
    case Op::not_equal: return map([](T a, T b, T) { return a != b; });
    case Op::less: return map([](T a, T b, T) { return a < b; });
    case Op::less_equal: return map([](T a, T b, T) { return a <= b; });
    case Op::select: return map([](T a, T b, T c) { return a != 0 ? b : c; });
    default:
      if constexpr (std::is_floating_point_v<T>) with_float_function<T>(op, map);
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockThreads)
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

// A CUDA kernel of your own as an op, checked against your own version for the CPU.
//   softplus: y = log(1 + eˣ),  dx = dy / (1 + e⁻ˣ)
//
// Tiling: a thread for each element.
#include <cmath>

#include "support.hpp"

using namespace blksprs;

namespace {

/// y or, given dy, dx. Both are written so that no exponential overflows.
__global__ void softplus_kernel(int64_t count, const float* x, const float* dy, float* out) {
  const int64_t n = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (n >= count) return;
  const float small = expf(-fabsf(x[n]));
  out[n] =
      dy == nullptr ? fmaxf(x[n], 0) + log1pf(small) : dy[n] * (x[n] < 0 ? small : 1) / (1 + small);
}

Tensor on_gpu(const Tensor& x, const Tensor& dy) {
  check_dtype("softplus", "x", x, DType::f32);
  const Tensor out = Tensor::empty(x.shape(), x.options());
  if (x.numel() == 0) return out;
  softplus_kernel<<<(x.numel() + 255) / 256, 256, 0, current_stream(x.device())>>>(
      x.numel(), x.data<float>(), dy.defined() ? dy.data<float>() : nullptr, out.data<float>());
  if (const cudaError_t status = cudaGetLastError()) throw Error(cudaGetErrorString(status));
  return out;
}

/// From the definition, in the f64 that the checks use.
Tensor on_cpu(const Tensor& x, const Tensor& dy) {
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values)
    value = dy.defined() ? 1 / (1 + std::exp(-value)) : std::log1p(std::exp(value));
  const Tensor out = Tensor::from_vector(values, x.shape(), x.options());
  return dy.defined() ? out * dy : out;
}

Tensor softplus(const Tensor& x) {
  const auto run = x.device().is_cuda() ? on_gpu : on_cpu;
  const Tensor packed = x.detach().contiguous();
  return attach_gradient(run(packed, {}), {x}, [run, x = Saved(packed)](const Tensor& dy) {
    return std::vector{run(x.get(), dy.contiguous())};
  });
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  const CheckReport closure = gradcheck(softplus, Tensor::randn({3, 5}));
  const CheckReport kernel =
      check_against_reference(softplus, 10 * Tensor::randn({300, 70}, device).transpose(0, 1));
  std::cout << "the CPU's gradient: " << closure << "\nagainst the CPU: " << kernel << '\n';
  return closure.ok && kernel.ok ? 0 : 1;
}

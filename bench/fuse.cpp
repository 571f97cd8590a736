// A user's own maths through `fuse`.
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// `f` takes two matrices, and then the weight if there is one.
template <class F, class... Weight>
std::string time_fused(const std::string& name, F f, const Weight&... weight) {
  const Options options{DType::bf16, Device::cuda(), true};
  const Tensor a = Tensor::randn({16384, 4096}, options);
  const Tensor b = Tensor::randn(a.shape(), options);
  const auto forward = [&] { return fuse(f, a, b, weight...); };
  const auto head = [](const Tensor& x) { return exact_copy(x.slice(0, 0, 16)); };
  verify_close(name, forward().slice(0, 0, 16), f(head(a), head(b), exact_copy(weight)...), 2e-2);
  const Tensor dy = Tensor::randn(a.shape(), {DType::bf16, Device::cuda()});
  return line_of(
      Form::json, name,
      {{"fwd_ms", time_forward([&] { forward(); })}, {"fwd_bwd_ms", benchmark([&] {
                                                        gradients(forward(), {a, b, weight...}, dy);
                                                      })}});
}

std::string time_chain(const std::string& name) {
  return time_fused(name, [](const auto& a, const auto& b) {
    return a * sigmoid(1.702 * a) * (clamp(b, -7, 7) + 1);
  });
}

std::string time_norm(const std::string& name) {
  const auto norm = [](const auto& x, const auto& y, const auto& weight) {
    const auto s = x + y;
    return s * rsqrt(mean(s * s, -1, true) + 1e-6) * (1 + weight);
  };
  return time_fused(name, norm, Tensor::randn({4096}, {DType::bf16, Device::cuda(), true}));
}

}  // namespace

std::vector<Workload> fuse_workloads() {
  return {{"fuse/chain", time_chain}, {"fuse/norm", time_norm}};
}

}  // namespace bench

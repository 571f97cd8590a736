#include <fmt/core.h>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int64_t kSide = 8192;

Tensor dense_form(const AnyTensor& x) { return x.is_sparse() ? to_dense(x.sparse()) : x.dense(); }

/// sdd: dense × dense onto a layout; dsd: sparse × dense; sss: sparse × sparse.
std::string time_product(const std::string& name, const std::string& kind, int size) {
  const Options options{DType::bf16, Device::cuda(), true};
  const Layout first = RandomBlocks{kSide, size, 1}.layout({});
  const Layout second = RandomBlocks{kSide, size, 2}.layout({});
  const auto operand = [&](bool is_sparse, const Layout& layout) {
    return is_sparse ? AnyTensor(BlksprsTensor::randn(layout, options))
                     : Tensor::randn({kSide, kSide}, options);
  };
  const AnyTensor a = operand(kind != "sdd", first);
  const AnyTensor b = operand(kind == "sss", second);
  const Layout out = kind == "sss" ? Layout::product(first, second) : first;
  const auto forward = [&]() -> AnyTensor {
    if (kind == "dsd") return matmul(a.sparse(), b.dense());
    return matmul(a, b, out);
  };

  const Tensor rows = Tensor::arange(16, {DType::i64, options.device}) * ((kSide - 1) / 15);
  const auto sample = [&](const Tensor& x) { return exact_copy(index_select(x, 0, rows)); };
  Tensor expected = matmul(sample(dense_form(a)), exact_copy(dense_form(b)));
  if (kind == "sdd")
    expected = expected * sample(to_dense(BlksprsTensor::ones(out, options.device)));
  verify_close(name, sample(dense_form(forward())), expected, 2e-2);

  const Tensor dout = Tensor::randn(forward().values().shape(), a.values().options());
  const double forward_ms = benchmark([&] {
    const NoGrad no_grad;
    forward();
  });
  const double both_ms = benchmark([&] {
    gradients(forward().values(), {a.values(), b.values()}, dout);
  });
  const int64_t pairs = kind == "sss"
                            ? sum(sum(first.grid(), 0) * sum(second.grid(), 1)).item<int64_t>()
                            : first.block_count() * (kSide / size);
  return fmt::format(
      R"({{"case": "{}/ours", "fwd_ms": {:.4f}, "fwd_bwd_ms": {:.4f}, "useful_flops": {}}})", name,
      forward_ms, both_ms, 2 * pairs * size * size * size);
}

}  // namespace

std::vector<Workload> matmul_workloads() {
  std::vector<Workload> workloads;
  for (const std::string kind : {"sdd", "dsd", "sss"}) {
    for (const int size : {16, 32, 64, 128}) {
      workloads.push_back({fmt::format("matmul/{}-b{}", kind, size), [=](const std::string& name) {
                             return time_product(name, kind, size);
                           }});
    }
  }
  return workloads;
}

}  // namespace bench

#include <fmt/core.h>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int64_t kSide = 8192;

Tensor dense_form(const AnyTensor& x) { return x.is_sparse() ? to_dense(x.sparse()) : x.dense(); }

/// Checks 16 rows at 512 of their columns against the CPU in f64.
void verify(const std::string& name, const AnyTensor& a, const AnyTensor& b, const AnyTensor& c) {
  const NoGrad no_grad;
  const auto every = [&](int64_t count, int dim, const Tensor& x) {
    return index_select(
        x, dim,
        Tensor::arange(count, {DType::i64, x.device()}) * ((x.size(dim) - 1) / (count - 1)));
  };
  const auto rows = [&](const AnyTensor& x) { return every(16, 0, dense_form(x)); };
  const auto cols = [&](const AnyTensor& x) { return every(512, 1, dense_form(x)); };
  Tensor expected = matmul(exact_copy(rows(a)), exact_copy(cols(b)));
  if (c.is_sparse())
    expected *= exact_copy(cols(rows(BlksprsTensor::ones(c.sparse().layout(), c.device()))));
  verify_close(name, cols(rows(c)), expected, 2e-2);
}

/// sdd: dense × dense onto a layout; dsd: sparse × dense; sss: sparse × sparse; or dense.
Times measure(const std::string& name, const std::string& kind, RandomBlocks blocks,
              DType dtype = DType::bf16) {
  const Options options{dtype, Device::cuda(), true};
  const int64_t side = blocks.side;
  const int64_t size = blocks.block_size;
  const Layout first = blocks.layout({});
  ++blocks.seed;
  const Layout second = blocks.layout({});
  const auto operand = [&](bool is_sparse, const Layout& layout) {
    return is_sparse ? AnyTensor(BlksprsTensor::randn(layout, options))
                     : Tensor::randn({side, side}, options);
  };
  const AnyTensor a = operand(kind == "dsd" || kind == "sss", first);
  const AnyTensor b = operand(kind == "sss", second);
  const Layout out = kind == "sss" ? Layout::product(first, second) : first;
  const auto forward = [&]() -> AnyTensor {
    if (kind == "dense") return matmul(a.dense(), b.dense());
    if (kind == "dsd") return matmul(a.sparse(), b.dense());
    return matmul(a, b, out);
  };
  verify(name, a, b, forward());

  const Tensor dout = Tensor::randn(forward().values().shape(), a.values().options());
  const int64_t pairs = kind == "sss"
                            ? sum(sum(first.grid(), 0) * sum(second.grid(), 1)).item<int64_t>()
                            : first.block_count() * (side / size);
  return {time_forward(forward), benchmark([&] {
            gradients(forward().values(), {a.values(), b.values()}, dout);
          }),
          2 * pairs * size * size * size};
}

Workload with_peers(const std::string& kind, int size) {
  return {fmt::format("matmul/{}-b{}", kind, size), [=](const std::string& name) {
            return measure(name, kind, {kSide, size}).as_json(name);
          }};
}

Workload other_shape(const std::string& kind, const std::string& what, RandomBlocks blocks,
                     DType dtype = DType::bf16) {
  return {
      fmt::format("shapes/{}-{}-b{}", kind, what, blocks.block_size),
      [=](const std::string& name) { return measure(name, kind, blocks, dtype).as_text(name); }};
}

Workload densities(int size) {
  return {fmt::format("density/dsd-b{}", size), [=](const std::string& name) {
            return by_density(
                name,
                [&] {
                  return measure(name, "dense", {kSide, size, 1, 100});
                },
                [&](uint64_t percent) {
                  return measure(name, "dsd", {kSide, size, 1, percent});
                });
          }};
}

}  // namespace

std::vector<Workload> matmul_workloads() {
  std::vector<Workload> workloads;
  for (const std::string kind : {"sdd", "dsd", "sss"}) {
    for (const int size : {16, 32, 64, 128}) workloads.push_back(with_peers(kind, size));
  }
  for (const int size : {16, 32, 64, 128}) workloads.push_back(densities(size));
  for (const std::string kind : {"sdd", "dsd"}) {
    workloads.push_back(other_shape(kind, "f16", {kSide, 64}, DType::f16));
    workloads.push_back(other_shape(kind, "f32", {kSide, 64}, DType::f32));
    workloads.push_back(other_shape(kind, "small", {kSide, 8}));
    workloads.push_back(other_shape(kind, "5056", {5056, 64}));
    workloads.push_back(other_shape(kind, "full-rows", {kSide, 64, 1, 10, 2}));
  }
  return workloads;
}

}  // namespace bench

#include "large/repeated.hpp"

using namespace blksprs;
using namespace blksprs::testing;

using In = const Size::Inputs&;

namespace {

constexpr int kBlock = 64;

/// Eight of the nine blocks of 192 × 192, for each batch entry of x.
Layout layout_for(const Tensor& x, int block_size = kBlock) {
  const Tensor present = Tensor::arange(9).reshape({3, 1, 3, 1}) != 5;
  const int64_t cut = kBlock / block_size;
  const Tensor grid = present.expand({3, cut, 3, cut}).reshape({3 * cut, 3 * cut});
  return Layout::from_grid(grid.to(x.device()).expand({x.size(0), 3 * cut, 3 * cut}), block_size);
}

BlksprsTensor sparse(const Tensor& values, int block_size = kBlock) {
  return {layout_for(values, block_size), values.reshape({-1, block_size, block_size})};
}

/// The values, by the batch entry of `like` that they come from.
Tensor stored(const BlksprsTensor& y, const Tensor& like) {
  return y.values().reshape({like.size(0), -1, y.layout().block_size()});
}

Tensor value_entries() { return entries({8 * kBlock, kBlock}); }

void check_sparse(const Size& size, const std::string& name,
                  const std::function<BlksprsTensor(const BlksprsTensor&)>& op) {
  size.check(name, [&](In in) { return stored(op(sparse(in[0])), in[0]); }, {value_entries()});
}

}  // namespace

LARGE_TEST("conversions and rearrangements") {
  size.check("to_dense", [](In in) { return to_dense(sparse(in[0])); }, {value_entries()});
  check_sparse(size, "transpose", [](const BlksprsTensor& x) { return transpose(x); });
  check_sparse(size, "split", [](const BlksprsTensor& x) { return split(x, 3); });
  check_sparse(size, "repeat", [](const BlksprsTensor& x) { return repeat(x, {1, 1, 2}); });
}

LARGE_TEST("sparse rows") {
  check_sparse(size, "softmax", [](const BlksprsTensor& x) { return softmax(x); });
  check_sparse(size, "softmax under a pattern",
               [](const BlksprsTensor& x) { return softmax(x, Pattern::causal(192)); });
  size.check("row_wise_sum", [](In in) { return row_wise_sum(sparse(in[0])).flatten(1); },
             {value_entries()});
  size.check("row_wise_max", [](In in) { return row_wise_max(sparse(in[0])).flatten(1); },
             {value_entries()});
}

LARGE_TEST("sparse gather and scatter") {
  const Size::Inputs inputs{value_entries(), index_entries({8 * kBlock, kBlock}, 192)};
  for (const int dim : {-1, -2}) {
    size.check(
        "gather", [&](In in) { return stored(gather(sparse(in[0]), dim, sparse(in[1])), in[0]); },
        inputs);
  }
  const auto scattered = [](In in) {
    const BlksprsTensor x = sparse(in[0]);
    return stored(scatter(x, -1, {x.layout(), in[1].reshape(x.values().shape())}, x.layout()),
                  in[0]);
  };
  size.check("scatter", scattered, inputs);
}

LARGE_TEST("sparse products") {
  const auto check_products = [&](DType dtype, int block_size) {
    const Tensor x = value_entries().to(dtype);
    // Its gradients are the products onto a layout, and with a transposed factor.
    size.check("sparse times dense",
               [&](In in) { return matmul(sparse(in[0], block_size), in[1]); },
               {x, entries({192, 176}).to(dtype)});
  };
  on_kernels(size.device.is_cpu() ? std::vector<KernelChoice>(1) : kProductKernels, [&] {
    for (const int block_size : {kBlock, 16}) check_products(DType::bf16, block_size);
  });
  check_products(DType::bf16, 16);  // by way of the dense product
  const TileGuard by_blocks(kBlock);
  check_products(DType::f32, kBlock);
  check_sparse(size, "sparse times sparse",
               [](const BlksprsTensor& x) { return matmul(x, x, x.layout()); });
}

LARGE_TEST("layouts from values") {
  const Tensor x = entries({256, 128}).to(DType::f32) + Tensor::rand({kEntries, 256, 128});
  const auto columns = [](const Layout& layout, const Tensor& like) {
    return layout.coordinates(like.device()).select(1, 2).reshape({like.size(0), -1});
  };
  size.check("top_k", [&](In in) { return columns(Layout::top_k(in[0], 2, 1), in[0]); }, {x});
  const Tensor peaks = x == amax(x, 2, true);
  size.check("from_grid", [&](In in) { return columns(Layout::from_grid(in[0], 1), in[0]); },
             {peaks});
  size.check("nonzero", [](In in) { return Layout::nonzero(in[0], 8).grid(); }, {peaks});
}

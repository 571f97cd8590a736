#include "large/repeated.hpp"

using namespace blksprs;
using namespace blksprs::testing;

using In = const Size::Inputs&;

LARGE_TEST("elementwise ops, views and copies") {
  const Tensor x = entries({256, 128});
  size.check("gelu", [](In in) { return gelu(in[0]) * in[1]; }, {x, entries({256, 1})});
  size.check("transpose", [](In in) { return in[0].transpose(1, 2).contiguous(); }, {x});
  size.check("cat, past 2^32", [](In in) { return cat({in[0], -in[0]}, 1); }, {x});
  size.check("where, past 2^32", [](In in) { return where(in[0] > 0, in[0], 0.5); },
             {entries({257, 257})});
}

LARGE_TEST("reductions") {
  const Tensor x = entries({256, 128});
  size.check("sum", [](In in) { return sum(in[0], 1); }, {x});
  size.check("amax", [](In in) { return amax(in[0], 2); }, {x});
  size.check("argmax", [](In in) { return argmax(in[0], 2); }, {x});
  const Tensor all = size.repeated(abs(x));
  CHECK(mean(all).item<double>() == doctest::Approx(mean(abs(x)).item<double>()).epsilon(1e-2));
  CHECK(sum(all > 1).item<int64_t>() == size.repeats * sum(abs(x) > 1).item<int64_t>());
  all.flatten()[-2].fill_(99);
  CHECK(argmax(all.flatten(), 0).item<int64_t>() == all.numel() - 2);
}

LARGE_TEST("softmax, norms and rotary embeddings") {
  const Tensor x = entries({256, 128});
  size.check("softmax", [](In in) { return softmax(in[0]); }, {x});
  size.check("cross_entropy",
             [](In in) { return cross_entropy(in[0], in[1], {.reduction = Reduction::none}); },
             {x, index_entries({256}, 128)});
  for (const int64_t width : {128, 1 << 15}) {
    size.check("layer_norm", [](In in) { return layer_norm(in[0], in[1], in[2]); },
               {x.reshape({kEntries, -1, width})}, {entries({width})[0], entries({width})[0]});
  }
  size.check("rotary", [](In in) { return rotary(in[0]); }, {x});
}

LARGE_TEST("indexing and sorting") {
  const Tensor x = entries({256, 128});
  size.check("gather", [](In in) { return gather(in[0], 2, in[1]); },
             {x, index_entries({256, 128}, 128)});
  size.check("embedding", [](In in) { return embedding(in[1], in[0]); }, {index_entries({256}, 50)},
             {entries({50, 128})[0]});
  size.check("index_select", [](In in) { return index_select(in[0], 1, in[1]); }, {x},
             {index_entries({256}, 256)[0]});
  size.check("argsort", [](In in) { return argsort(in[0]); }, {x});
  size.check("argsort of long rows", [](In in) { return argsort(in[0].flatten(1)); }, {x});
  size.check("cumsum", [](In in) { return cumsum(in[0].flatten(1)); }, {x});
}

LARGE_TEST("dense products") {
  const Tensor x = entries({256, 128});
  size.check("matmul", [](In in) { return matmul(in[0], in[1]); }, {x, entries({128, 128})});
  size.check("linear", [](In in) { return linear(in[0], in[1], in[2]); }, {x},
             {entries({128, 128})[0], entries({128})[0]});
  size.check("mlp", [](In in) { return gelu_mlp(in[0], {in[1]}, {in[2]}, in[0]); }, {x},
             {entries({128, 128})[0] * 0.1, entries({128, 128})[0] * 0.1});
}

LARGE_TEST("optimisers and clipping") {
  const Tensor x = entries({256, 128});
  const auto stepped = [](In in) {
    const Tensor parameter = in[0].detach().clone().set_requires_grad();
    parameter.backward(in[1].detach());
    nn::AdamW({parameter}, {.learning_rate = 1}).step();
    nn::SGD({parameter}, {.learning_rate = 1, .momentum = 0.5}).step();
    // The norm, and with it the limit, grows with the root of the batch.
    nn::clip_grad_norm({parameter}, 10 * std::sqrt(parameter.size(0)));
    return parameter.detach() + 20 * parameter.grad();
  };
  size.check("a step", stepped, {x, entries({256, 128})});
}

LARGE_TEST("random numbers") {
  const Shape shape{size.repeats * kEntries, 1 << 15};
  const Tensor x = Tensor::randn(shape, {DType::bf16, size.device});
  const Tensor kept = dropout(x, 0.25) != 0;
  // Each bound is over seven standard deviations of a row's mean.
  CHECK(max(abs(mean(x * x, 1) - 1)).item<double>() < 0.07);
  CHECK(max(abs(sum(kept, 1) - shape[1] / 4 * 3)).item<int64_t>() < 600);
  CHECK(max(abs(mean(x.slice(0, 0, -1) * x[-1], 1))).item<double>() < 0.04);
}

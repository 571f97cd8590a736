// Each kernel once, on inputs small enough for racecheck. The op table adds its other rows.
#include "core/kernels/backend.hpp"
#include "core/kernels/dense/matmul.hpp"
#include "ops/attention/passes.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

constexpr int64_t kLength = 300;

/// Two heads that share k and v, and rows of several tiles, so that every ring of stages wraps.
void check_attention(DType dtype, int64_t size, bool with_options) {
  const Options options{dtype, Device::cuda()};
  const auto f = [&](const Tensor& q, const Tensor& kv, const Tensor& bias, const Tensor& table,
                     const Tensor& slopes) {
    const Tensor at = Tensor::arange(kLength, {DType::i64, q.device()});
    const AttentionOptions all{.bias = bias,
                               .relative = RelativeEmbeddings{table, {{at, at, -2, 2}}},
                               .dropout = 0.2,
                               .alibi_slopes = slopes,
                               .soft_cap = 20};
    const Pattern pattern = Pattern::causal(kLength) & Pattern::segments((at > 9).to(DType::i32));
    return attention(q, kv[0], kv[1], pattern, with_options ? all : AttentionOptions{});
  };
  check_ok(check_against_reference(
      f, Tensor::randn({2, kLength, size}, options), Tensor::randn({2, 1, kLength, size}, options),
      Tensor::randn({kLength, kLength}, options), Tensor::randn({5, size}, options) * 0.1,
      Tensor::rand({2}, options) * 0.02));
}

/// Rows that tensor cores get wrong: some beside NaN, and some with huge scores.
void check_redo(int64_t queries, bool with_bias) {
  const Pattern pattern =
      Pattern::padded(integers({static_cast<double>(queries)}), integers({kLength - 30}), queries,
                      kLength) &
      Pattern::window(kLength, queries > 16 ? 40 : kLength).last_queries(queries);
  AttentionCall call = normal_call({1, queries, 64}, {1, kLength, 64}, pattern);
  if (with_bias) {
    call.q.select(1, 0) = 0;
    call.bias = Tensor::zeros({queries, kLength}, DType::f64);
    call.bias[0] = -1e9;
  }
  const Passes expected = run(call);
  call.v.slice(1, kLength - 30, kLength) = NAN;
  on_every_path(call, Device::cuda(),
                [&](const Passes& got, DType dtype) { check_near(got, expected, dtype); },
                {DType::bf16});
}

void check_every_kernel(int64_t size, bool with_options) {
  on_kernels(with_options ? kScoreKernels : kAttentionKernels,
             [&] { check_attention(DType::bf16, size, with_options); });
}

}  // namespace

GPU_TEST("in brief: plain attention on heads of 64") { check_every_kernel(64, false); }
GPU_TEST("in brief: plain attention on heads of 128") { check_every_kernel(128, false); }
GPU_TEST("in brief: plain attention on heads of 256") { check_every_kernel(256, false); }
GPU_TEST("in brief: attention's options on heads of 64") { check_every_kernel(64, true); }
GPU_TEST("in brief: attention's options on heads of 128") { check_every_kernel(128, true); }
GPU_TEST("in brief: attention's options on heads of 256") { check_every_kernel(256, true); }
GPU_TEST("in brief: plain attention does rows again") { check_redo(70, false); }
GPU_TEST("in brief: attention with a bias does rows again") { check_redo(70, true); }
GPU_TEST("in brief: decoding does splits again") { check_redo(2, true); }
GPU_TEST("in brief: attention's options in f32") { check_attention(DType::f32, 24, true); }

GPU_TEST("in brief: one row times weights") {
  for (const auto& [in, out] : {std::pair(2312, 21), {24, 64}, {576, 304}, {8192, 264}}) {
    const Options options{in == 24 ? DType::f16 : DType::bf16, Device::cuda()};
    const auto f = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return gelu_mlp(x, {weight, bias}, {weight.transpose(0, 1).contiguous()}, x);
    };
    check_ok(check_against_reference(f, Tensor::randn({1, in}, options),
                                     Tensor::randn({out, in}, options) / std::sqrt(in),
                                     Tensor::randn({out}, options)));
  }
}

GPU_TEST("in brief: routed products whose rings wrap") {
  const Options options{DType::bf16, Device::cuda()};
  const auto f = [](const Tensor& x, const Tensor& weights, const Tensor& choices) {
    const Routing routing(choices, 2);
    return routing.combine(routing.dispatch(x, weights), weights.transpose(1, 2));
  };
  on_kernels({{}, {0, true}}, [&] {
    check_ok(check_against_reference(f, Tensor::randn({330, 328}, options),
                                     Tensor::randn({2, 328, 72}, options),
                                     (Tensor::rand({330, 2}, options.device) * 2).to(DType::i32)));
  });
}

GPU_TEST("in brief: gated experts, with several tiles for each block") {
  const Options options{DType::bf16, Device::cuda()};
  const auto f = [](const Tensor& x, const Tensor& up, const Tensor& down, const Tensor& gates,
                    const Tensor& choices) {
    return Routing(choices, 150).gated_mlp(x, up, down, gates);
  };
  check_ok(check_against_reference(
      f, Tensor::randn({330, 72}, options), Tensor::randn({150, 72, 272}, options) / 8,
      Tensor::randn({150, 136, 72}, options), Tensor::rand({330, 3}, options),
      (Tensor::rand({330, 3}, options.device) * 150).to(DType::i32)));
}

GPU_TEST("in brief: attention in splits, in joined groups and on strands") {
  const auto check = [](const Shape& q, const Shape& kv, const Pattern& pattern, DType dtype) {
    const Options options{dtype, Device::cuda()};
    const auto f = [&](const Tensor& x, const Tensor& y) { return attention(x, y, y, pattern); };
    check_ok(check_against_reference(f, Tensor::randn(q, options), Tensor::randn(kv, options)));
  };
  check({1, 70, 64}, {1, 2100, 64}, Pattern::full(70, 2100), DType::bf16);
  check({2, 2100, 64}, {1, 70, 64}, Pattern::full(2100, 70), DType::bf16);
  check({1, 300, 64}, {1, 300, 64}, Pattern::full(300, 300), DType::f32);
  check({2, 40, 64}, {1, 1000, 64}, Pattern::full(40, 1000), DType::bf16);
  check({1, 701, 21}, {1, 701, 21}, Pattern::dilated_window(701, 100, 6), DType::bf16);
}

GPU_TEST("in brief: decoding over rotated keys and top-k blocks") {
  const Tensor scores = Tensor::randn({1, 47}, Device::cuda());
  const Pattern pattern = Layout::top_k(scores, 30, 64, {1, 3000});
  const auto f = [&](const Tensor& q, const Tensor& kv) {
    const NoGrad no_grad;
    return attention(q, rotary(kv[0]), kv[1], pattern);
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Options options{dtype, Device::cuda()};
    check_ok(check_against_reference(f, Tensor::randn({4, 1, 64}, options),
                                     Tensor::randn({2, 2, 3000, 64}, options)));
  }
}

GPU_TEST("in brief: norms whose rows take one warp, and several") {
  const auto f = [](const Tensor& x, const Tensor& weight) {
    const auto [sum, normed] = add_and_norm(x[0], x[1], {weight, weight});
    return sum + normed;
  };
  const Options options{DType::f32, Device::cuda()};
  for (const int width : {136, 1032}) {
    // Every other row lies far from 0, where the mean is corrected.
    const Tensor centres = Tensor::from_vector({0, 20}, {2, 1}, options);
    const Tensor x = Tensor::randn({2, kLength / 2, 2, width}, options) + centres;
    check_ok(check_against_reference(f, x, Tensor::randn({width}, options)));
  }
}

GPU_TEST("in brief: products with GELU") {
  // The kernels themselves, since a whole layer this wide would take cuBLAS's split-K ones.
  const auto f = [](const Tensor& x, const Tensor& weight) {
    const MatmulKernels& kernels = backend(x.device()).matmul;
    const auto [before, after] = kernels.gelu_of_product(x, weight, {}, true);
    const Tensor turned = weight.transpose(0, 1).contiguous();
    return stack({after, kernels.product_times_gelu_slope(x, turned, before)});
  };
  const NoGrad no_grad;
  const Options options{DType::bf16, Device::cuda()};
  // Enough columns for each block to take all the rows.
  check_ok(check_against_reference(f, Tensor::randn({kLength, 136}, options),
                                   Tensor::randn({8704, 136}, options) * 0.05));
}

GPU_TEST("in brief: optimisers and clipping") {
  const auto stepped = [](const Tensor& x, const Tensor& grad) {
    const Tensor parameter = x.detach().clone().set_requires_grad();
    parameter.backward(grad.detach());
    nn::clip_grad_norm({parameter}, 1);
    nn::AdamW({parameter}, {.learning_rate = 1}).step();
    nn::SGD({parameter}, {.learning_rate = 1, .momentum = 0.5}).step();
    return parameter.detach();
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Options options{dtype, Device::cuda()};
    check_ok(check_against_reference(stepped, Tensor::randn({9001}, options),
                                     Tensor::rand({9001}, options) + 1));
  }
}

GPU_TEST("in brief: every width of sort keeps ties and edge values in the CPU's order") {
  const Tensor edges = values({NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-7, -1e-7, 1e-40});
  for (const int64_t width : {31, 32, 128, 129, 1024, 1025, 4096, 4097}) {
    const Tensor picks = (Tensor::rand({2 * width}) * 8.99).to(DType::i64);
    const Tensor rows =
        cat({index_select(edges, 0, picks), Tensor::randn({width}, DType::f64) * 99});
    for (const DType dtype :
         {DType::f64, DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64}) {
      const Tensor all = rows.reshape({3, width}).to(dtype);
      for (const Tensor& x : {all, all.slice(0, 2, 3)}) {
        for (const bool descending : {false, true}) {
          INFO(x.shape(), " of ", dtype, ", descending ", descending);
          CHECK(same(argsort(x.to(Device::cuda()), -1, descending).to(Device::cpu()),
                     argsort(x, -1, descending)));
        }
      }
    }
  }
}

GPU_TEST("in brief: layouts from values") {
  const auto layouts_on = [](Device device) {
    manual_seed(1);
    const Tensor x = Tensor::rand({2, 40, 70}, device);
    const Layout sparse = Layout::nonzero(x > 0.99, 4);
    const BlksprsTensor index = to_sparse((x * 70).to(DType::i32), sparse);
    return std::array{sparse, Layout::top_k(x, 3, 2), Layout::nonzero(index, 2),
                      Layout::distribution(index, -1, x.shape())};
  };
  CHECK(layouts_on(Device::cuda()) == layouts_on(Device::cpu()));
}

GPU_TEST("in brief: attention under every kind of term, planned on the GPU") {
  const Layout blocks = random_layout({kLength, kLength}, 32, 0.5);
  const Pattern host = Pattern(blocks) | Pattern::from_mask(Tensor::rand(blocks.shape()) < 0.01);
  const Tensor shown = Tensor::rand(blocks.shape()) < 0.01;
  const BlksprsTensor hidden = to_sparse(Tensor::rand(blocks.shape()) < 0.1, blocks);
  const auto f = [&](const Tensor& x, const BlksprsTensor& masked_out) {
    const Pattern global = Pattern::global(Tensor::arange(kLength, x.device()) < 3);
    const Pattern mask = Pattern::from_mask(shown.to(x.device()));
    return attention(x[0], x[1], x[2], host | global | mask, {.masked_out = masked_out});
  };
  check_ok(check_against_reference(f,
                                   Tensor::randn({3, kLength, 64}, {DType::bf16, Device::cuda()}),
                                   hidden.to(Device::cuda())));
}

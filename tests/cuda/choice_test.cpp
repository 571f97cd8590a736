// That each call runs the kernel that it is meant to, by the names that the Profiler shows.
#include <regex>
#include <sstream>

#include "cuda/runtime/tuning.hpp"
#include "kernel_names.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

bool on_hopper() { return cuda_available() && cuda::uses_hopper(cuda::Context(Device::cuda())); }

#define HOPPER_TEST(name) TEST_CASE("cuda: " name* doctest::skip(!on_hopper()))

Tensor learned(const Shape& shape, DType dtype = DType::bf16) {
  return Tensor::randn(shape, {dtype, Device::cuda(), true});
}

void differentiate(const Tensor& y) { y.backward(y.detach()); }

/// The main kernels, forward and then backward.
std::string attention_kernels(const Shape& shape, const Pattern& pattern,
                              const AttentionOptions& options = {}, DType dtype = DType::bf16) {
  const Tensor x = learned(shape, dtype);
  Tensor y;
  const std::string forward = kernels_of(", ", [&] { y = attention(x, x, x, pattern, options); });
  return forward + "; " + kernels_of(", ", [&] { differentiate(y); });
}

void check_choices(const std::vector<KernelChoice>& choices, const AttentionOptions& options,
                   const std::vector<std::pair<std::string, std::string>>& expected) {
  REQUIRE(expected.size() == choices.size());
  auto next = expected.begin();
  on_kernels(choices, [&] {
    const auto& [forward, backward] = *next++;
    CHECK(attention_kernels({2, 300, 128}, Pattern::causal(300), options) ==
          forward + "; " + backward);
  });
}

}  // namespace

HOPPER_TEST("selected blocks go by keys, and selected tokens and decoding by queries") {
  const auto kernels = [](int64_t heads, int64_t queries, int64_t block_size) {
    const Tensor q = learned({heads, queries, 64});
    const Tensor kv = learned({1, 1024, 64});
    const Tensor blocks = Tensor::zeros({queries, 8}, {DType::i32, Device::cuda()});
    return kernels_of("ward_selected", [&] {
      differentiate(attention(q, kv, kv, Pattern::selected(blocks, block_size, 1024)));
    });
  };
  CHECK(kernels(16, 1024, 64) ==
        "attention_backward_selected<bf16, 64, 64, 64, 64, true, true, PlainScore> + "
        "attention_forward_selected<bf16, 64, 64, 64, 64, true, true, PlainScore>");
  CHECK(
      kernels(1, 1024, 128)
          .ends_with("attention_forward_selected<bf16, 64, 64, 128, 128, true, true, PlainScore>"));
  CHECK(kernels(64, 1024, 1) ==
        "attention_backward_selected<bf16, 64, 64, 64, 64, false, true, PlainScore> + "
        "attention_forward_selected<bf16, 64, 64, 64, 64, false, true, PlainScore>");
  CHECK(kernels(16, 1, 64).ends_with(
      "attention_forward_selected<bf16, 64, 64, 16, 16, false, false, PlainScore>"));
}

HOPPER_TEST("each of the tests' choices runs a different attention kernel") {
  check_choices(kAttentionKernels, {},
                {{"attention_sweep<OutputPass, bf16, 128, 3, PlainScore>",
                  "attention_sweep<KeyGradientPass, bf16, 128, 2, PlainScore> + "
                  "attention_sweep<QueryGradientPass, bf16, 128, 2, PlainScore>"},
                 {"attention_forward_wgmma<bf16, 128, 128, 128, 128, PlainScore>",
                  "attention_backward_wgmma<bf16, 128, 128, 128, 64, PlainScore, Passes::one, 0>"},
                 {"attention_forward_wgmma<bf16, 128, 128, 128, 128, PlainScore>",
                  "attention_backward_wgmma<bf16, 128, 128, 128, 64, PlainScore, Passes::two, 0> + "
                  "attention_query_gradients_wgmma<bf16, 128, 128, 128, 64, PlainScore, 0>"},
                 {"attention_forward_wgmma<bf16, 128, 128, 64, 64, PlainScore>",
                  "attention_backward_wgmma<bf16, 128, 128, 64, 64, PlainScore, Passes::two, 0> + "
                  "attention_query_gradients_wgmma<bf16, 128, 128, 64, 64, PlainScore, 0>"},
                 {"attention_forward_mma<bf16, 128, 128, PlainScore>",
                  "attention_backward_mma<bf16, 128, 128, PlainScore, Passes::one>"},
                 {"attention_forward_mma<bf16, 128, 64, PlainScore>",
                  "attention_backward_mma<bf16, 128, 64, PlainScore, Passes::one>"},
                 {"attention_forward_mma<bf16, 128, 32, PlainScore>",
                  "attention_backward_mma<bf16, 128, 32, PlainScore, Passes::one>"},
                 {"attention_forward_mma<bf16, 128, 16, PlainScore>",
                  "attention_backward_mma<bf16, 128, 16, PlainScore, Passes::one>"}});
  check_choices(
      kScoreKernels, {.dropout = 0.1},
      {{"attention_forward_wgmma<bf16, 128, 128, 128, 128, DroppedScore>",
        "attention_backward_wgmma<bf16, 128, 128, 128, 64, DroppedScore, Passes::one, 0>"},
       {"attention_forward_wgmma<bf16, 128, 128, 64, 64, DroppedScore>",
        "attention_backward_wgmma<bf16, 128, 128, 64, 64, DroppedScore, Passes::two, 0> + "
        "attention_query_gradients_wgmma<bf16, 128, 128, 64, 64, DroppedScore, 0>"},
       {"attention_forward_mma<bf16, 128, 64, DroppedScore>",
        "attention_backward_mma<bf16, 128, 64, DroppedScore, Passes::one>"},
       {"attention_forward_mma<bf16, 128, 16, DroppedScore>",
        "attention_backward_mma<bf16, 128, 16, DroppedScore, Passes::one>"}});
}

HOPPER_TEST(
    "a user's score takes the plain one's kernels, and a learned factor the pass by queries") {
  const Tensor gate = learned({300}, DType::f32);
  const auto kernels_with = [](const std::function<Expr(const AttentionPair&)>& score) {
    const TileGuard tile(128);
    return std::regex_replace(
        attention_kernels({2, 300, 128}, Pattern::causal(300), {.score = score}),
        std::regex("Score_\\w+"), "S");
  };
  CHECK(kernels_with([](const auto& p) { return tanh(p.score); }) ==
        "attention_forward_wgmma<bf16, 128, 128, 128, 128, S>; "
        "attention_backward_wgmma<bf16, 128, 128, 128, 64, S, Passes::one, 0>");
  CHECK(kernels_with([&](const auto& p) { return p.score + lookup(gate, p.key); }) ==
        "attention_forward_wgmma<bf16, 128, 128, 128, 128, S>; "
        "attention_backward_wgmma<bf16, 128, 128, 128, 64, S, Passes::one, 0>");
  CHECK(kernels_with([&](const auto& p) { return p.score * lookup(gate, p.key); }) ==
        "attention_forward_wgmma<bf16, 128, 128, 128, 128, S>; "
        "attention_backward_wgmma<bf16, 128, 128, 128, 64, S, Passes::two, 0> + "
        "attention_query_gradients_wgmma<bf16, 128, 128, 128, 64, S, 0>");
}

HOPPER_TEST("the estimates give large tiles to long rows, and sweeps to scattered blocks") {
  const Enabled untimed(set_deterministic);
  CHECK(attention_kernels({16, 4096, 128}, Pattern::causal(4096))
            .starts_with("attention_forward_wgmma<bf16, 128, 128, 128,"));
  CHECK(attention_kernels({16, 8192, 64}, Pattern::random_blocks(8192, 50, 16, 1))
            .starts_with("attention_sweep<OutputPass"));
}

HOPPER_TEST("wgmma takes each head size as it is") {
  const TileGuard tile(128);
  CHECK(attention_kernels({2, 300, 152}, Pattern::causal(300)) ==
        "attention_forward_wgmma<bf16, 160, 160, 128, 64, PlainScore>; "
        "attention_backward_wgmma<bf16, 160, 160, 128, 32, PlainScore, Passes::two, 0> + "
        "attention_query_gradients_wgmma<bf16, 160, 160, 128, 64, PlainScore, 0>");
}

GPU_TEST("deterministic mode takes two passes on mma.sync too") {
  on_kernels({{32, true, true}}, [] {
    CHECK(attention_kernels({2, 300, 64}, Pattern::causal(300)) ==
          "attention_forward_mma<bf16, 64, 32, PlainScore>; "
          "attention_backward_mma<bf16, 64, 32, PlainScore, Passes::two> + "
          "attention_query_gradients_mma<bf16, 64, 32, PlainScore>");
  });
}

GPU_TEST("wide types take the streamed kernels, and single queries the decoding one") {
  CHECK(
      attention_kernels({40, 8}, Pattern::causal(40), {}, DType::f64) ==
      "attention_forward_streamed<f64, 64, 64, PlainScore64, Digits::all>; "
      "attention_backward_streamed<f64, PlanRows::keys, 64, 64, 32, PlainScore64, Digits::all> + "
      "attention_backward_streamed<f64, PlanRows::queries, 64, 0, 32, PlainScore64, Digits::all>");
  const Tensor q = learned({4, 1, 64});
  const Tensor kv = learned({4, 3000, 64});
  CHECK(kernels_of("attention", [&] { attention(q, kv, kv, Pattern::full(1, 3000)); }) ==
        "attention_decode<bf16, 64, PlainScore> + attention_merge_splits<bf16, 256, PlainScore>");
  CHECK(kernels_of("redo", [&] { differentiate(attention(q, kv, kv, Pattern::full(1, 3000))); }) ==
        "attention_redo_gradients<bf16, 64, PlainScore>");
}

HOPPER_TEST("each of the tests' choices runs a different product") {
  const auto a =
      BlksprsTensor::randn(random_layout({512, 512}, 64, 0.5), {DType::f16, Device::cuda()});
  const Tensor b = learned({512, 512}, DType::f16);
  std::vector<std::string> ran;
  on_kernels(kProductKernels, [&] { ran.push_back(kernels_of("matmul", [&] { matmul(a, b); })); });
  CHECK(ran ==
        std::vector<std::string>{"sparse_matmul_strips<f16, SparseFactorStrips, 64, true, false>",
                                 "sparse_matmul_squares<f16, 64, false, true>"});
}

GPU_TEST("products pick their kernel by type, block size and extent") {
  const auto sparse = [](int size) {
    const auto a = BlksprsTensor::randn(Layout::full({64, 64}, size), Device::cuda());
    return kernels_of("matmul", [&] { matmul(a, a); });
  };
  CHECK(sparse(8) == "sparse_matmul_elements<f32>");
  CHECK(sparse(32) == "sparse_matmul_squares<f32, 32, false, true>");
  const Enabled tf32(set_tf32);
  CHECK(sparse(32) == "sparse_matmul_squares<f32, 32, false, true, Digits::tf32>");
  const auto dense = [](int side) {
    return kernels_of("", [x = learned({side, side})] { matmul(x, x); });
  };
  CHECK(dense(8) == "matmul_small<f32>");
  CHECK(dense(64) == "cublas");
}

GPU_TEST("a decoding step reads its pages and its weights in place") {
  const NoGrad no_grad;
  const nn::Placement placement({Device::cuda(), DType::bf16});
  const nn::MultiHeadAttention layer(64, 1);
  nn::PagedCache cache({.dtype = DType::bf16, .device = Device::cuda()});
  cache.extend(cache.join(), 1);
  const auto step = [&] { layer(learned({1, 1, 64}), Pattern::full(1, 9), cache.pages(0)); };
  CHECK(kernels_of("attention_decode", step).starts_with("attention_decode<bf16, 64"));
  CHECK(kernels_of("matmul", step) == "matmul_one_row<bf16, true>");
}

HOPPER_TEST("grouped products in half types take wgmma, and read their weights as they lie") {
  const auto product = [](DType dtype) {
    return kernels_of("grouped_matmul", [&] {
      grouped_matmul(learned({8, 64}, dtype), learned({1, 64, 64}, dtype).transpose(1, 2),
                     integers({8}).to(Device::cuda()));
    });
  };
  CHECK(product(DType::bf16) == "grouped_matmul_wgmma<bf16, GroupedForm::by_rows_turned>");
  CHECK(product(DType::f32) == "grouped_matmul_tiles<f32, GroupedForm::by_rows_turned>");
}

HOPPER_TEST("a mixture's products work out its gate, and add up each token's rows") {
  const Routing routing(integers({0, 1, 1, 1, 0, 0}).reshape({2, 3}).to(Device::cuda()), 2);
  const auto step = [&] {
    differentiate(routing.gated_mlp(learned({2, 64}), learned({2, 64, 32}), learned({2, 16, 64}),
                                    learned({2, 3})));
  };
  const std::string kernels = kernels_of("grouped_matmul", step);
  CHECK(kernels.find("Gating::forward") != std::string::npos);
  CHECK(kernels.find("Gating::backward") != std::string::npos);
  const auto combine = [&] { routing.combine(learned({6, 16}), learned({2, 16, 64})); };
  CHECK(kernels_of("fused_rows", combine).empty());
  set_deterministic(true);
  CHECK_FALSE(kernels_of("fused_rows", combine).empty());
  set_deterministic(false);
}

GPU_TEST("the gradients of a tensor's halves need no joining, whatever else learns") {
  const std::vector<Tensor> halves = chunk(learned({300, 512}), 2, -1);
  const auto gated = [](const Expr& factor, const Expr& up, const Expr& gate) {
    return factor * up * silu(gate);
  };
  const Tensor y = fuse(gated, learned({300, 1}), halves[1], halves[0]);
  CHECK(kernels_of("join", [&] { differentiate(y); }).empty());
}

HOPPER_TEST("a narrow layer works out GELU inside its products") {
  const Tensor x = learned({256, 256});
  CHECK(kernels_of("gelu", [&] { differentiate(gelu_mlp(x, {x}, {x})); }) ==
        "matmul_gelu_wgmma<bf16, false> + matmul_gelu_wgmma<bf16, true>");
}

GPU_TEST("rows take the faster kernel wherever their width allows") {
  CHECK(kernels_of("", [x = learned({9, 63})] { layer_norm(x); }).starts_with("fused_rows<"));
  const auto adding = [](int width) { return kernels_of("", [x = learned({width})] { x + x; }); };
  CHECK(adding(63) == "elementwise");
  CHECK(adding(1 << 18).starts_with("fused_rows<"));
  CHECK(kernels_of("", [x = learned({1 << 18})] { return x.to(DType::f32); }) == "copy_packs");
  CHECK(kernels_of("", [x = learned({9, 64})] { topk(x, 3); }).find("sort_by_counting") !=
        std::string::npos);
  CHECK(kernels_of("select", [x = learned({9, 640})] { topk(x, 3); }) == "select_first<bf16, u32>");
  const auto x = BlksprsTensor::randn(Layout::full({64, 64}, 16), Device::cuda());
  const auto index = BlksprsTensor::zeros(x.layout(), {DType::i32, Device::cuda()});
  CHECK(kernels_of("gather", [&] { gather(x, -1, index); }) ==
        "gather_within_rows<u32, i32, ColumnTable>");
  CHECK(kernels_of("gather", [&] { gather(x, 0, index); }) == "sparse_gather<u32, 4>");
}

GPU_TEST("the profiler prints each op's kernels, and leaves out the trials of autotuning") {
  const Tensor x = learned({19, 2777, 128});  // no other test has these extents
  const Profiler profiler(Device::cuda());
  softmax(x);
  softmax(x);
  attention(x, x, x, Pattern::causal(2777));
  int64_t launches = 0;
  for (const KernelProfile& kernel : profiler.kernels())
    launches += kernel.op == "attention" ? kernel.launches : 0;
  CHECK(launches == 1);
  std::ostringstream table;
  table << profiler;
  CHECK(table.str().find("2  fused_rows<") != std::string::npos);
}

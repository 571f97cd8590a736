// Huge scores, and masks that are added to the scores.
#include <cfloat>

#include "ops/attention/passes.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

struct Mask {
  double value;
  std::vector<DType> types;
  bool is_narrow = false;
};

const std::vector<Mask> kMasks{{-1e9, {DType::f64, DType::f32, DType::f16, DType::bf16}},
                               {-FLT_MAX, {DType::f32, DType::f16, DType::bf16}},
                               {-DBL_MAX, {DType::f64}},
                               {-0x1.FEp127, {DType::bf16}, true},
                               {-65504, {DType::f16}, true}};

/// Checks that `call`, with each mask at the `masked` pairs of its bias, gives `expected`.
void check_masks(AttentionCall call, const Tensor& masked, const Passes& expected, Device device) {
  const Tensor bias = call.bias;
  for (const auto& [value, types, is_narrow] : kMasks) {
    INFO("a mask of ", value);
    call.bias = where(masked, value, bias);
    call.has_narrow_bias = is_narrow;
    on_every_path(
        call, device, [&](const Passes& got, DType dtype) { check_near(got, expected, dtype); },
        types);
  }
}

}  // namespace

DEVICE_TEST("extremes: a query that is masked on every key weighs all keys alike") {
  for (const auto& [queries, keys] : {std::pair(100, 100), {3, 600}}) {
    AttentionCall call = normal_call({queries, 64}, {keys, 64}, Pattern::full(queries, keys));
    const Tensor is_masked = Tensor::arange(queries).unsqueeze(1) * 5 < queries;
    call.q = where(is_masked, 0, call.q);
    call.bias = Tensor::zeros({queries, keys}, DType::f64);
    check_masks(call, is_masked, run(call), device);
  }
}

DEVICE_TEST("extremes: backward uses the weights of forward, when a mask has absorbed the scores") {
  AttentionCall call = normal_call({2, 100, 64}, {2, 100, 64}, Pattern::causal(100));
  const Tensor weights =
      call.pattern.mask().to(DType::f64) / (Tensor::arange(100).unsqueeze(1) + 1);
  call.bias = Tensor::full({100, 100}, -1e30, DType::f64);
  on_every_path(call, device, [&](const Passes& got, DType dtype) {
    check_near("out", got.at("out"), matmul(weights, call.v), dtype);
    check_near("dv", got.at("dv"), matmul(weights.transpose(0, 1), call.dout), dtype);
  });
}

DEVICE_TEST("extremes: masked keys get no weight beside others") {
  for (const int64_t queries : {2, 130}) {
    AttentionCall call = normal_call({2, queries, 64}, {2, 400, 64}, Pattern::full(queries, 400));
    const Tensor at = Tensor::arange(400).unsqueeze(0);
    const Tensor is_masked = (at < 270) | (at > 390);
    call.bias = exact_normal({1, 400});
    AttentionCall hidden = call;
    hidden.pattern = Pattern::from_mask((~is_masked).expand({queries, 400}));
    check_masks(call, is_masked, run(hidden), device);
  }
}

DEVICE_TEST("extremes: huge equal scores give the mean of the values") {
  for (const auto& [queries, keys] : {std::pair(1, 1), {128, 128}, {2, 512}}) {
    for (const DType dtype : kFloatTypes) {
      const double size = dtype == DType::f16 ? 33280 : 133120;
      const Tensor q = Tensor::full({queries, 64}, size, DType::f64);
      const Tensor kv = Tensor::full({keys, 64}, size, DType::f64);
      const Passes expected{
          {"out", q}, {"dq", q * 0}, {"dk", kv * 0}, {"dv", kv / size * queries / keys}};
      on_every_path({q, kv, kv, q / size, Pattern::full(queries, keys)}, device,
                    [&](const Passes& got, DType) { check_near(got, expected, dtype); }, {dtype});
    }
  }
}

DEVICE_TEST("extremes: a huge scale picks one key for each query") {
  for (const int64_t queries : {2, 150}) {
    for (const double scale : {0x1p20, -0x1p100}) {
      INFO("a scale of ", scale);
      AttentionCall call =
          normal_call({2, queries, 64}, {2, 300, 64}, Pattern::causal(queries, 300));
      // Products are exact, and these last terms keep any two of a query's apart.
      call.q = (call.q * 2).to(DType::i32).to(DType::f64);
      call.k = (call.k * 2).to(DType::i32).to(DType::f64);
      const Tensor at = Tensor::arange(300, DType::f64);
      call.q.slice(-1, 0, 2) = 1;
      call.k.select(-1, 0) = (at / 32).to(DType::i32).to(DType::f64) / 16;
      call.k.select(-1, 1) = at / 512 - call.k.select(-1, 0);
      call.options.scale = scale;
      const Passes expected = run(call);
      REQUIRE(max(abs(expected.at("dq"))).item<double>() == 0);
      on_every_path(call, device,
                    [&](const Passes& got, DType dtype) { check_near(got, expected, dtype); });
    }
  }
}

DEVICE_TEST("extremes: a large offset on all scores changes nothing") {
  AttentionCall call = normal_call({2, 150, 64}, {2, 150, 64}, Pattern::causal(150));
  call.k.select(-1, 0) = 0;
  call.q.select(-1, 0) = 32;
  Passes expected = run(call);
  // The first column of a gradient is the offset's factor times a sum that cancels.
  for (const char* name : {"dq", "dk"}) expected[name] = expected[name].slice(-1, 1, 64);
  for (const double offset : {40, -400, 1024, -8192}) {
    INFO("an offset of ", 4 * offset);
    call.k.select(-1, 0) = offset;
    // f32 holds scores of this size to less than the tolerance of the finer types.
    std::vector<DType> types{DType::f64, DType::bf16};
    if (std::abs(offset) <= 1024) types.push_back(DType::f16);
    on_every_path(
        call, device,
        [&](Passes got, DType dtype) {
          for (const char* name : {"dq", "dk"}) got[name] = got[name].slice(-1, 1, 64);
          check_near(got, expected, dtype);
        },
        types);
  }
}

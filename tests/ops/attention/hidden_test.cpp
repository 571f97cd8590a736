// NaN and infinity reach only the results that the definition says they reach.
#include "ops/attention/passes.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// [length, 1], true in [begin, end).
Tensor rows(int64_t length, int64_t begin, int64_t end) {
  const Tensor at = Tensor::arange(length).unsqueeze(1);
  return (at >= begin) & (at < end);
}

bool is_all_nan(const Tensor& x) { return sum(~isnan(x)).item<int>() == 0; }

void check_unchanged(const AttentionCall& poisoned, const AttentionCall& clean, Device device) {
  const Passes expected = run(clean);
  on_every_path(poisoned, device,
                [&](const Passes& got, DType dtype) { check_near(got, expected, dtype); });
}

/// Poisons the second of three documents, whose edges lie inside tiles.
void check_documents(AttentionCall call, Tensor AttentionCall::*part, double poison, Device device,
                     const std::vector<DType>& types) {
  const Tensor is_second = rows(300, 101, 170);
  Passes expected = run(call);
  for (auto& [name, x] : expected) x = where(is_second, 0, x);
  call.*part = where(is_second, poison, call.*part);
  const Passes reached = run(call);
  on_every_path(
      call, device,
      [&](const Passes& got, DType dtype) {
        for (const auto& [name, x] : expected) {
          check_near(name, where(is_second, 0, got.at(name)), x, dtype);
          if (std::isnan(poison))
            CHECK_MESSAGE(same(isnan(got.at(name)), isnan(reached.at(name))), name);
        }
        if (std::isnan(poison)) CHECK(is_all_nan(got.at("dq").slice(-2, 101, 170)));
      },
      types);
}

AttentionCall documents(int64_t size) {
  return normal_call({2, 300, size}, {1, 300, size},
                     Pattern::documents({101, 69, 130}) & Pattern::causal(300));
}

constexpr std::array kParts{&AttentionCall::q, &AttentionCall::k, &AttentionCall::v,
                            &AttentionCall::dout};

}  // namespace

DEVICE_TEST("hidden: unused key slots may hold anything") {
  const Tensor lengths = integers({37, 300});
  const Tensor is_unused = Tensor::arange(512).unsqueeze(1) >= lengths.reshape({2, 1, 1, 1});
  for (const int64_t queries : {1, 70}) {
    const Pattern pattern = Pattern::padded(lengths * 0 + queries, lengths, queries, 512);
    const AttentionCall clean = normal_call({2, 2, queries, 64}, {2, 1, 512, 64}, pattern);
    AttentionCall call = clean;
    call.v = where(is_unused, NAN, call.v);
    check_unchanged(call, clean, device);
    call.k = where(is_unused, INFINITY, call.k);
    check_unchanged(call, clean, device);
  }
}

DEVICE_TEST("hidden: padding gets no gradient and gives none") {
  const Tensor x = values({1, 2, NAN}, {1, 3, 1});
  const Tensor zeroed = values({1, 2, 0}, {1, 3, 1});
  const Pattern pattern = Pattern::padded(integers({2}), 3);
  const Passes expected = run({zeroed, zeroed, zeroed, zeroed, pattern});
  on_every_path({x, x, x, x, pattern}, device, [&](const Passes& got, DType dtype) {
    // dq and dk are differences of terms of about 1, so they are measured against that.
    for (const auto& [name, wanted] : expected)
      check_close(got.at(name), wanted, tolerance_of(dtype));
  });
}

DEVICE_TEST("hidden: NaN stays in its document") {
  for (const auto part : kParts)
    check_documents(documents(64), part, NAN, device, {kFloatTypes.begin(), kFloatTypes.end()});
}

DEVICE_TEST("hidden: infinity stays in its document") {
  for (const auto part : kParts)
    check_documents(documents(128), part, INFINITY, device, {DType::f32, DType::bf16});
}

DEVICE_TEST("hidden: NaN stays in its document, with wide heads") {
  for (const auto part : kParts) check_documents(documents(256), part, NAN, device, {DType::bf16});
}

DEVICE_TEST("hidden: NaN stays in its document, under every option") {
  AttentionCall call = documents(64);
  call.bias = exact_normal({300, 300});
  call.options = {.dropout = 0.2, .soft_cap = 20};
  for (const auto part : kParts)
    check_documents(call, part, NAN, device, {DType::f32, DType::bf16});
}

DEVICE_TEST("hidden: one element of v reaches one column of the queries that see it") {
  AttentionCall call = normal_call({200, 64}, {200, 64}, Pattern::window(200, 20));
  const Passes expected = run(call);
  call.v[90][5] = NAN;
  const Tensor sees = rows(200, 90, 110);
  const Tensor is_reached = sees & (Tensor::arange(64) == 5);
  on_every_path(call, device, [&](const Passes& got, DType dtype) {
    CHECK(same(isnan(got.at("out")), is_reached));
    CHECK(same(isnan(got.at("dq")), sees.expand({200, 64})));
    CHECK(same(isnan(got.at("dk")), rows(200, 71, 110).expand({200, 64})));
    check_near("out", where(is_reached, 0, got.at("out")), where(is_reached, 0, expected.at("out")),
               dtype);
    check_near("dv", got.at("dv"), expected.at("dv"), dtype);
  });
}

DEVICE_TEST("hidden: a NaN in one query changes no bit of its neighbours' results") {
  const AttentionCall clean = normal_call({150, 64}, {150, 64}, Pattern::causal(150));
  const Tensor is_spoiled = rows(150, 16, 17) | rows(150, 41, 43) | rows(150, 149, 150);
  AttentionCall call = clean;
  call.q = where(is_spoiled, NAN, call.q);
  on_every_path(call, device, [&](const Passes& got, DType dtype) {
    check_close(got.at("out"), where(is_spoiled, NAN, run(clean, {dtype, device}).at("out")));
  });
}

DEVICE_TEST("hidden: a bias may hold anything at hidden pairs") {
  for (const int64_t queries : {2, 150}) {
    AttentionCall clean = normal_call({2, queries, 64}, {2, 300, 64},
                                      Pattern::window(300, 280).last_queries(queries));
    clean.bias = exact_normal({2, queries, 300});
    for (const double poison : {NAN, INFINITY}) {
      AttentionCall call = clean;
      call.bias = where(call.pattern.mask(), call.bias, poison);
      check_unchanged(call, clean, device);
    }
  }
}

DEVICE_TEST("hidden: padding reaches neither learned terms nor the weights") {
  const Tensor at = Tensor::arange(40, {DType::i64, device});
  const Pattern pattern = Pattern::padded(integers({25}), 40);
  const Tensor clean = exact_normal({1, 40, 64}).to(device);
  const Tensor table = exact_normal({5, 64}).to(device) / 8;
  const auto gradients_for = [&](const Tensor& source, DType dtype) {
    const std::vector leaves{source.to(dtype).detach().set_requires_grad(),
                             table.to(dtype).detach().set_requires_grad(),
                             Tensor::full({1}, 0.125, {dtype, device, true})};
    const AttentionOptions options{.relative = RelativeEmbeddings{leaves[1], {{at, at, -2, 2}}},
                                   .alibi_slopes = leaves[2]};
    const Tensor x = leaves[0] / 4;
    const Tensor weights = to_dense(attention_weights(x, x, pattern, options, 16));
    const Tensor loss = sum(attention(x, x, x, pattern, options) * clean) + sum(weights * at);
    return in_one_vector(gradients(loss, leaves)).to(DType::f64);
  };
  const Tensor poisoned = where(at.unsqueeze(1) < 25, clean, NAN);
  for (const DType dtype : kFloatTypes)
    check_near(to_string(dtype), gradients_for(poisoned, dtype), gradients_for(clean, dtype),
               dtype);
}

// Scores and a mask, each written as a user's function.
#include <cmath>

#include "attention_setup.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

Setup alibi(const Extents& extents) {
  return {qkv(extents), [table = alibi_slopes(extents.heads, Device::cuda())](const Inputs& x) {
            const Tensor slopes = table.to(x[0].device());
            return causal(x, {.score = [&](const auto& p) {
                            return p.score - lookup(slopes, p.head) * (p.query - p.key);
                          }});
          }};
}

Setup soft_cap(const Extents& extents) {
  return {qkv(extents), [](const Inputs& x) {
            return causal(x, {.score = [](const auto& p) { return 50 * tanh(p.score / 50); }});
          }};
}

Setup forgetting(const Extents& extents) {
  Inputs inputs = qkv(extents);
  const Tensor gates = Tensor::randn({extents.batch, extents.heads, extents.keys}, Device::cuda());
  inputs.push_back(cumsum(log(sigmoid(gates + 5))).set_requires_grad());
  return {inputs, [](const Inputs& x) {
            return causal(x, {.score = [&](const auto& p) {
                            return p.score + lookup(x[3], p.batch, p.head, p.query) -
                                   lookup(x[3], p.batch, p.head, p.key);
                          }});
          }};
}

/// T5's: one for each of the first 16 distances, and 16 more that grow up to a distance of 128.
Expr bucket_of(const Expr& distance) {
  const Expr far = 16 + to_integer(log(distance / 16) / std::log(8) * 16);
  return where(distance < 16, distance, minimum(far, 31));
}

Setup buckets(const Extents& extents) {
  Inputs inputs = qkv(extents);
  inputs.push_back(learned({extents.heads, 32}, DType::f32));
  return {inputs, [](const Inputs& x) {
            return causal(x, {.score = [&](const auto& p) {
                            return p.score + lookup(x[3], p.head, bucket_of(p.query - p.key));
                          }});
          }};
}

Setup sigmoid_weights(const Extents& extents) {
  return {qkv(extents), [shift = std::log(extents.keys)](const Inputs& x) {
            return causal(x, {.score = [&](const auto& p) { return sigmoid(p.score - shift); },
                              .softmax = false});
          }};
}

Setup sinks(const Extents& extents) {
  Inputs inputs = qkv(extents);
  inputs.push_back(learned({extents.heads}, DType::f32));
  return {inputs, [](const Inputs& x) { return causal(x, {.sinks = x[3]}); }};
}

Tensor document_ids(const Extents& extents) {
  const Tensor positions = Tensor::arange(extents.keys, Device::cuda());
  return (positions / 1024).to(DType::i32).expand({extents.batch, extents.keys}).contiguous();
}

Setup fresh_mask(const Extents& extents) {
  const Shape shape{extents.batch, extents.heads, extents.queries, extents.keys};
  return {qkv(extents), [shape, ids = document_ids(extents)](const Inputs& x) {
            return attention(x[0], x[1], x[2], Pattern::from_function(shape, [&](const auto& p) {
                               return (p.key <= p.query) & (lookup(ids, p.batch, p.query) ==
                                                            lookup(ids, p.batch, p.key));
                             }));
          }};
}

Setup kept_terms(const Extents& extents) {
  const Pattern pattern = Pattern::segments(document_ids(extents)) & Pattern::causal(extents.keys);
  return {qkv(extents),
          [pattern](const Inputs& x) { return attention(x[0], x[1], x[2], pattern); }};
}

Setup built_in_alibi(const Extents& extents) {
  return {qkv(extents), [slopes = alibi_slopes(extents.heads, Device::cuda())](const Inputs& x) {
            return causal(x, {.alibi_slopes = slopes.to(x[0].device())});
          }};
}

Setup built_in_soft_cap(const Extents& extents) {
  return {qkv(extents), [](const Inputs& x) { return causal(x, {.soft_cap = 50}); }};
}

std::string line_for(const std::string& name, const SetupFor& setup, const std::string& runner) {
  const Extents extents{2, 16, 16, 8192, 8192, 128};
  return line_of(Form::json, name, measure(name, setup, extents), runner);
}

Workload score(const std::string& label, const SetupFor& setup) {
  return {"scores/" + label,
          [=](const std::string& name) { return line_for(name, setup, "ours"); }};
}

}  // namespace

std::vector<Workload> score_workloads() {
  return {score("alibi", alibi),
          score("soft-cap", soft_cap),
          score("forgetting", forgetting),
          score("buckets", buckets),
          score("sigmoid", sigmoid_weights),
          score("sinks", sinks),
          score("built-in-alibi", built_in_alibi),
          score("built-in-soft-cap", built_in_soft_cap),
          {"scores/mask", [](const std::string& name) {
             const std::string terms = line_for(name, kept_terms, "terms");
             return terms + '\n' + line_for(name, fresh_mask, "ours");
           }}};
}

}  // namespace bench

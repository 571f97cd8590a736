// Users' scores, sinks and attention without a softmax, each beside a definition in dense ops.
#include <cmath>

#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kHeads = 4;

/// One way to write a score. Its tensors follow q, k and v.
struct Idea {
  std::function<std::vector<Input>(int64_t queries, int64_t keys)> tables;
  std::function<AttentionOptions(Args)> options;
  /// From the scaled products.
  std::function<Tensor(Args, const Tensor&)> scores;
};

Pattern causal_for(Args x) { return Pattern::causal(x[0].size(2), x[1].size(2)); }

/// position - key, which is negative only for hidden pairs.
Tensor distances(const Tensor& scores) {
  const int64_t queries = scores.size(-2);
  const int64_t keys = scores.size(-1);
  return Tensor::arange(queries, DType::i64).unsqueeze(1) + (keys - queries) -
         Tensor::arange(keys, DType::i64);
}

Tensor for_each_head(const Tensor& x) { return index_select(x, 1, integers({0, 0, 1, 1})); }

/// With the sinks' scores as a last column.
Tensor dense_scores(const Idea& idea, Args x) {
  const AttentionOptions options = idea.options(x);
  const Tensor products =
      matmul(x[0], for_each_head(x[1]).transpose(-2, -1)) / std::sqrt(x[0].size(3));
  const Tensor scores =
      where(causal_for(x).mask(), idea.scores(x, products), options.softmax ? -kInf : 0);
  const Tensor sinks = options.sinks.value_or(Tensor::full({kHeads}, -kInf, DType::f64));
  return cat({scores, sinks.reshape({kHeads, 1, 1}).expand({kBatch, kHeads, x[0].size(2), 1})}, -1);
}

Tensor dense_weights(const Idea& idea, Args x) {
  const Tensor scores = dense_scores(idea, x);
  return (idea.options(x).softmax ? softmax(scores) : scores).slice(-1, 0, x[1].size(2));
}

std::vector<Input> inputs_of(const Idea& idea, int64_t queries, int64_t keys, int64_t size) {
  std::vector inputs{normal({kBatch, kHeads, queries, size}), normal({kBatch, 2, keys, size}),
                     normal({kBatch, 2, keys, size})};
  std::ranges::copy(idea.tables(queries, keys), std::back_inserter(inputs));
  return inputs;
}

struct Extents {
  int64_t size = 128;
  int64_t queries = 150;
  int64_t keys = 203;
};

OpCase& add_row(OpTable& table, const std::string& name, const Idea& idea, Extents extents = {}) {
  return table
      .row("attention " + name,
           [=](Args x) { return attention(x[0], x[1], x[2], causal_for(x), idea.options(x)); })
      .equals([=](Args x) { return matmul(dense_weights(idea, x), for_each_head(x[2])); })
      .on(inputs_of(idea, 3, 5, 2))
      .on(inputs_of(idea, extents.queries, extents.keys, extents.size))
      .on_every(kScoreKernels)
      .with_own_kernels();
}

std::vector<Input> no_tables(int64_t, int64_t) { return {}; }

Idea forget_gate() {
  return {[](int64_t, int64_t keys) {
            return std::vector{normal({kBatch, kHeads, keys})};
          },
          [](Args x) -> AttentionOptions {
            return {.score = [c = x[3]](const auto& p) {
              return p.score + lookup(c, p.batch, p.head, p.position) -
                     lookup(c, p.batch, p.head, p.key);
            }};
          },
          [](Args x, const Tensor& s) {
            const Tensor of_queries = x[3].slice(2, s.size(3) - s.size(2), s.size(3));
            return s + of_queries.unsqueeze(3) - x[3].unsqueeze(2);
          }};
}

/// Its index is bad, and its logarithm NaN, for the hidden pairs.
Idea by_distance() {
  return {
      [](int64_t, int64_t keys) {
        return std::vector{normal({kHeads, keys})};
      },
      [](Args x) -> AttentionOptions {
        return {.score = [table = x[3]](const auto& p) {
          const Expr distance = p.position - p.key;
          return p.score + lookup(table, p.head, distance) / log(distance + 2);
        }};
      },
      [](Args x, const Tensor& s) {
        const Tensor distance = maximum(distances(s), 0);
        return s +
               index_select(x[3], 1, distance.flatten()).reshape({kHeads, s.size(2), s.size(3)}) /
                   log(distance.to(DType::f64) + 2);
      }};
}

/// A factor for each query, and a slope that is NaN for the hidden pairs.
Idea temperatures() {
  return {[](int64_t queries, int64_t) {
            return std::vector{normal({kHeads, queries}, 0.1, 1)};
          },
          [](Args x) -> AttentionOptions {
            return {.score = [t = x[3]](const auto& p) {
              return p.score * lookup(t, p.head, p.query) * rsqrt(log(p.position - p.key + 2));
            }};
          },
          [](Args x, const Tensor& s) {
            return s * x[3].unsqueeze(2) * rsqrt(log(maximum(distances(s), 0).to(DType::f64) + 2));
          }};
}

/// Two tables for each pair, of which only one can be read as a bias.
Idea by_pair() {
  return {[](int64_t queries, int64_t keys) {
            return std::vector{normal({kHeads, queries, keys}, 0.2, 1), normal({keys, queries})};
          },
          [](Args x) -> AttentionOptions {
            return {.score = [a = x[3], b = x[4]](const auto& p) {
              return p.score * lookup(a, p.head, p.query, p.key) + lookup(b, p.key, p.query);
            }};
          },
          [](Args x, const Tensor& s) { return s * x[3] + x[4].transpose(0, 1); }};
}

/// Its index is the same throughout the tiles that lie far from the diagonal.
Idea clamped() {
  return {[](int64_t queries, int64_t) {
            return std::vector{normal({queries, 4})};
          },
          [](Args x) -> AttentionOptions {
            return {.score = [table = x[3]](const auto& p) {
              return p.score + lookup(table, p.query, minimum(p.position - p.key, 3));
            }};
          },
          [](Args x, const Tensor& s) { return s + gather(x[3], 1, clamp(distances(s), 0, 3)); }};
}

Idea sigmoid_weights() {
  return {no_tables,
          [](Args) -> AttentionOptions {
            return {.score = [](const auto& p) { return sigmoid(p.score - 3); }, .softmax = false};
          },
          [](Args, const Tensor& s) { return sigmoid(s - 3); }};
}

/// Linear attention with a learned decay for each head, and a learned gate for each key.
Idea decay() {
  return {[](int64_t, int64_t keys) {
            return std::vector{normal({kHeads}, 0.01, 0.9), normal({keys})};
          },
          [](Args x) -> AttentionOptions {
            return {.score =
                        [rates = x[3], gates = x[4]](const auto& p) {
                          return p.score * pow(lookup(rates, p.head), p.position - p.key) *
                                 lookup(gates, p.key);
                        },
                    .softmax = false};
          },
          [](Args x, const Tensor& s) {
            return s * pow(x[3].reshape({kHeads, 1, 1}), maximum(distances(s), 0)) * x[4];
          }};
}

Idea sinks(bool with_score) {
  return {[](int64_t, int64_t) { return std::vector{normal({kHeads}, 1, 4)}; },
          [=](Args x) {
            AttentionOptions options{.sinks = x[3]};
            if (with_score) options.score = [](const auto& p) { return 2 * p.score; };
            if (with_score) options.soft_cap = 2;
            return options;
          },
          [=](Args, const Tensor& s) { return with_score ? 4 * tanh(s / 2) : s; }};
}

void add_weights_row(OpTable& table, const std::string& name, const Idea& idea) {
  table
      .row("attention_weights " + name,
           [=](Args x) {
             return attention_weights(x[0], x[1], causal_for(x), idea.options(x),
                                      x[1].size(2) < 16 ? 2 : 16);
           })
      .equals([=](Args x) { return dense_weights(idea, x); })
      .on(inputs_of(idea, 3, 5, 2))
      .on(inputs_of(idea, 40, 70, 16));
}

}  // namespace

void add_attention_score_rows(OpTable& table) {
  add_row(table, "with a forget gate", forget_gate());
  add_row(table, "with a table of distances", by_distance(), {.size = 64});
  add_row(table, "with a table of clamped distances for each query", clamped(),
          {.size = 64, .queries = 260, .keys = 300});
  add_row(table, "with temperatures", temperatures());
  add_row(table, "with two tables of pairs", by_pair(), {.size = 64});
  add_row(table, "with sigmoid weights", sigmoid_weights()).on_every(kAttentionKernels);
  add_row(table, "with a learned decay", decay(), {.size = 136});
  add_row(table, "with sinks", sinks(false)).on_every(kAttentionKernels);
  add_row(table, "with sinks, a soft cap and a score", sinks(true), {.size = 64});

  const Extents decoding{.size = 64, .queries = 2, .keys = 700};
  add_row(table, "decoding with a table of distances", by_distance(), decoding).on_every({{}});
  add_row(table, "decoding with sigmoid weights", sigmoid_weights(), decoding).on_every({{}});
  add_row(table, "decoding with sinks", sinks(false), decoding).on_every({{}});

  const Idea capped = sinks(true);
  table
      .row("attention's log-sum-exp with sinks",
           [=](Args x) {
             const auto [out, totals] =
                 attention_with_log_sum_exp(x[0], x[1], x[2], causal_for(x), capped.options(x));
             return out + totals.unsqueeze(-1).to(out.dtype()) / 4;
           })
      .equals([=](Args x) {
        return matmul(dense_weights(capped, x), for_each_head(x[2])) +
               log(sum(exp(dense_scores(capped, x)), -1, true)) / 4;
      })
      .on(inputs_of(capped, 3, 5, 2))
      .on(inputs_of(capped, 90, 70, 64))
      .with_own_kernels();

  add_weights_row(table, "with a table of distances", by_distance());
  add_weights_row(table, "with two tables of pairs", by_pair());
  add_weights_row(table, "with a learned decay", decay());
  add_weights_row(table, "with sinks", capped);
}

}  // namespace blksprs::testing

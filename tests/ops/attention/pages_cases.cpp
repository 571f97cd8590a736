#include "op_table/op_case.hpp"
#include "support/pages.hpp"

namespace blksprs::testing {
namespace {

// The inputs are q, k, v and the lengths.

Pattern window_and_first(int64_t keys) {
  return Pattern::window(keys, keys / 2 + 1) | (Pattern::prefix(keys, 1) & Pattern::causal(keys));
}

Tensor through_pages(Args x, const AttentionOptions& options) {
  const Pattern pattern = window_and_first(x[1].size(2)).last_queries_at(x[0].size(2), x[3]);
  return attention(x[0], in_pages(x[1], x[2], x[1].size(2) > 9 ? 12 : 2, x[3]), pattern, options);
}

/// Zeros stand for the queries that a short sequence lacks.
Tensor each_alone(Args x, const AttentionOptions& options) {
  std::vector<Tensor> results;
  const int64_t queries = x[0].size(2);
  for (const int64_t length : x[3].to_vector<int64_t>()) {
    const int64_t n = std::ssize(results);
    const int64_t count = std::min(queries, length);
    const Tensor mask =
        window_and_first(x[1].size(2)).mask().slice(0, length - count, length).slice(1, 0, length);
    const Tensor own =
        attention(x[0][n].slice(1, queries - count, queries), x[1][n].slice(1, 0, length),
                  x[2][n].slice(1, 0, length), Pattern::from_mask(mask), options);
    results.push_back(
        cat({Tensor::zeros({own.size(0), queries - count, own.size(2)}, own.options()), own}, 1));
  }
  return stack(results);
}

AttentionOptions by_distance(Args x) {
  return {.score = [](const AttentionPair& p) { return p.score - 0.05 * (p.position - p.key); },
          .sinks = Tensor::ones({1}, x[0].options())};
}

std::vector<Input> sequences(int64_t queries, int64_t keys, int64_t size, int64_t value_size) {
  const Input lengths = [keys] { return (values({1, 0, 0.6, 0.3}) * keys).to(DType::i32); };
  return {normal({4, 4, queries, size}), normal({4, 2, keys, size}),
          normal({4, 2, keys, value_size}), lengths};
}

}  // namespace

void add_page_rows(OpTable& table) {
  table.row("attention over pages", [](Args x) { return through_pages(x, {}); })
      .equals([](Args x) { return each_alone(x, {}); })
      .on(sequences(2, 4, 2, 1))
      .on(sequences(40, 90, 64, 64));
  table
      .row("attention that reads pages in place",
           [](Args x) {
             const NoGrad no_grad;
             return through_pages(x, {});
           })
      .equals([](Args x) { return each_alone(x, {}); })
      .on(sequences(2, 4, 8, 8))
      .on(sequences(1, 700, 64, 64))
      .on(sequences(11, 333, 128, 72))
      .on(sequences(3, 150, 320, 320))
      .without_gradient();
  table
      .row("attention that reads pages in place, with a score",
           [](Args x) {
             const NoGrad no_grad;
             return through_pages(x, by_distance(x));
           })
      .equals([](Args x) { return each_alone(x, by_distance(x)); })
      .on(sequences(2, 4, 8, 8))
      .on(sequences(2, 200, 64, 64))
      .with_own_kernels()
      .without_gradient();
}

}  // namespace blksprs::testing

// The steps of attention, and of choosing its keys.
#include "bindings.hpp"
#include "blksprs/ops/selection.hpp"
#include "core/runtime/generator.hpp"
#include "core/tensor/checks.hpp"
#include "ops/attention/problem.hpp"

namespace blksprs::python {
namespace {

template <class T>
using Optional = const std::optional<T>&;

/// `seed` holds the two numbers from which dropout draws. PyTorch's generator has made them on q's
/// device, so a captured graph gets new ones in each replay.
std::vector<Tensor> seeded_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                     const Pattern& pattern, Optional<AttentionOptions> options,
                                     Optional<Tensor> seed, bool records_log_sum_exp) {
  std::vector<RandomStream> streams;
  if (seed) {
    check_shape("attention", "the seed", *seed, {2});
    check_device("attention", "the seed", *seed, q.device());
    const RandomStream stream{
        .replayed = reinterpret_cast<const RandomStream::Start*>(seed->data<const int64_t>())};
    streams.push_back(q.device().is_cpu() ? stream.resolved() : stream);
  }
  const RandomTape tape(RandomTape::Mode::replay, streams);
  const auto [out, log_sum_exp] = recorded_attention(
      q, k, v, pattern, options.value_or(AttentionOptions()), records_log_sum_exp);
  return {out, log_sum_exp};
}

}  // namespace

void bind_attention(nb::module_& module, Steps& steps) {
  const nb::class_<Relation> relation(module, "Relation");
  const nb::class_<RelativeEmbeddings> embeddings(module, "RelativeEmbeddings");
  const nb::class_<AttentionOptions> options(module, "AttentionOptions");
  steps.add("relation", [](const Tensor& query, const Tensor& key, int64_t lo, int64_t hi,
                           Optional<Tensor> query_valid, Optional<Tensor> key_valid) {
    return Relation{query, key, lo, hi, query_valid, key_valid};
  });
  steps.add("relative", [](const Tensor& table, const std::vector<Relation>& relations) {
    return RelativeEmbeddings{table, relations};
  });
  steps.add_quick(
      "options", [](Optional<double> scale, Optional<AnyTensor> bias,
                    Optional<BlksprsTensor> masked_out, Optional<RelativeEmbeddings> relative,
                    double dropout, Optional<Tensor> alibi_slopes, Optional<double> soft_cap,
                    Optional<PairFunction> score, Optional<Tensor> sinks, bool softmax) {
        return AttentionOptions{scale,        bias,     masked_out,     relative, dropout,
                                alibi_slopes, soft_cap, of_pair(score), sinks,    softmax};
      });
  steps.add("attention", &seeded_attention);
  steps.add("attention_layout", &attention_layout);
  steps.add("attention_weights", [](const Tensor& q, const Tensor& k, const Pattern& pattern,
                                    Optional<AttentionOptions> given, int block_size) {
    return attention_weights(q, k, pattern, given.value_or(AttentionOptions()), block_size);
  });
  steps.add("alibi_slopes", &alibi_slopes);

  steps.add("choose_blocks",
            [](const Tensor& q, const Tensor& k, const Pattern& pattern, int64_t count,
               Optional<double> scale, Optional<PairFunction> score, bool by_group,
               int64_t rows_per_block, int64_t span, Optional<Tensor> always) {
              return choose_blocks(q, k, pattern, count,
                                   {scale, of_pair(score), by_group, rows_per_block, span, always});
            });
  steps.add("moba_pattern", [](const Tensor& q, const Tensor& k, int64_t block_size,
                               int64_t count) { return moba_pattern(q, k, block_size, count); });
  steps.add("to_boxes", &to_boxes);
  steps.add("from_boxes", &from_boxes);
}

}  // namespace blksprs::python

// Attention in each of its forms, with any mix of options, beside its formula; and rotary.
#include "graphs/attention_trials.hpp"
#include "graphs/recipes.hpp"
#include "support/pages.hpp"
#include "support/random_scores.hpp"

namespace blksprs::testing::graphs {
namespace {

struct Bounds {
  int64_t lo;
  int64_t hi;
};

/// All of a call but its tensors.
struct Call {
  AttentionOptions options_with(Args x) const;
  Tensor scores(Args x) const;
  /// The weights are their powers over their total.
  Exponentials parts(Args x) const;
  /// Those through dropout and v.
  Tensor attended(Args x, const Exponentials& parts) const;

  Expected under;
  AttentionOptions numbers{};
  bool wide_bias = false;
  std::vector<Bounds> bounds{};
  Tensor dropout_factors{};
  uint64_t score_seed = 0;
};

AttentionOptions Call::options_with(Args x) const {
  AttentionOptions options = numbers;
  if (const AnyTensor& bias = x.list[kBias]; bias.defined())
    options.bias = wide_bias ? widened(bias) : bias;
  if (x.list[kMaskedOut].defined()) options.masked_out = x.sparse(kMaskedOut);
  if (x[kSlopes].defined()) options.alibi_slopes = x[kSlopes];
  if (x[kSinks].defined()) options.sinks = x[kSinks];
  if (x[kLookedUp].defined() || !numbers.softmax) {
    options.score = [this, table = x[kLookedUp]](const AttentionPair& pair) {
      const Expr score = table.defined() ? random_score(score_seed, pair, table) : pair.score;
      return numbers.softmax ? score : sigmoid(score);
    };
  }
  if (x[kTable].defined()) options.relative = RelativeEmbeddings{x[kTable]};
  for (size_t slot = kRelations; const auto [lo, hi] : bounds) {
    Relation relation{x[slot], x[slot + 1], lo, hi};
    if (x[slot + 2].defined()) relation.query_valid = x[slot + 2];
    if (x[slot + 3].defined()) relation.key_valid = x[slot + 3];
    options.relative->relations.push_back(relation);
    slot += 4;
  }
  return options;
}

/// k or v, with a head for each of q's.
Tensor for_each_head(const Tensor& x, const Shape& q) {
  if (x.dim() == 2 || x.size(-3) == q.end()[-3]) return x;
  const Tensor heads = Tensor::arange(q.end()[-3], DType::f64);
  return index_select(x, -3, (heads / (q.end()[-3] / x.size(-3))).to(DType::i64));
}

Tensor relative_terms(Args x, const std::vector<Bounds>& bounds, const Shape& scores) {
  const Tensor products = matmul(x[kQuery], x[kTable].transpose(-2, -1));
  Tensor total = Tensor::zeros({}, DType::f64);
  int64_t first_row = 0;
  for (size_t slot = kRelations; const auto [lo, hi] : bounds) {
    const Tensor apart = x[slot].unsqueeze(-1) - x[slot + 1].unsqueeze(-2);
    const Tensor rows = minimum(maximum(apart, lo), hi) + (first_row - lo);
    Tensor term = gather(products, -1, rows.expand(scores));
    if (x[slot + 2].defined()) term = where(x[slot + 2].unsqueeze(-1), term, 0);
    if (x[slot + 3].defined()) term = where(x[slot + 3].unsqueeze(-2), term, 0);
    total = total + term;
    first_row += hi - lo + 1;
    slot += 4;
  }
  return total;
}

Tensor Call::scores(Args x) const {
  const Tensor q = x[kQuery];
  const Tensor k = for_each_head(x[kKey], q.shape());
  Tensor scores =
      matmul(q, k.transpose(-2, -1)) * numbers.scale.value_or(1 / std::sqrt(q.size(-1)));
  if (const auto cap = numbers.soft_cap) scores = *cap * tanh_formula(scores / *cap, x.rounded);
  if (x[kBias].defined()) scores = scores + x[kBias];
  if (x[kTable].defined()) scores = scores + relative_terms(x, bounds, scores.shape());
  if (x[kSlopes].defined()) {
    const Tensor apart =
        query_index(q.size(-2)) + (k.size(-2) - q.size(-2)) - key_index(k.size(-2));
    scores = scores - x[kSlopes].unsqueeze(-1).unsqueeze(-1) * abs(apart);
  }
  if (x[kLookedUp].defined()) scores = random_score(score_seed, scores, x[kLookedUp]);
  return where(x[kMaskedOut].defined() ? under.mask & ~x[kMaskedOut] : under.mask, scores,
               -kInfinity);
}

Exponentials Call::parts(Args x) const {
  const Tensor own = scores(x);
  if (x[kSinks].defined()) {
    const Tensor sinks =
        x[kSinks].unsqueeze(-1).unsqueeze(-1).expand(with_extent(own.shape(), -1, 1));
    Exponentials all(cat({own, sinks}, -1), x.rounded);
    all.powers = all.powers.slice(-1, 0, own.size(-1));
    return all;
  }
  Exponentials all(own, x.rounded);
  if (numbers.softmax) return all;
  all.powers = x.rounded(sigmoid(own));
  all.total = Tensor::ones({}, DType::f64);
  return all;
}

/// A score's gradient is dO · v - dO · O, which cancels where one key has most of the weight, and
/// fused kernels take O as it was rounded. Here that second term flows through the divisor.
Tensor Call::attended(Args x, const Exponentials& parts) const {
  const Tensor kept = dropout_factors.defined() ? parts.powers * dropout_factors : parts.powers;
  const Tensor sums = matmul(kept, for_each_head(x[kValue], x[kQuery].shape()));
  return sums / x.rounded(parts.total.expand(sums.shape()));
}

/// What dropout draws under the graph's seed: the result for equal weights and v = I, in strips.
Tensor draw_dropout_factors(const Shape& scores, double probability, uint64_t seed) {
  constexpr int64_t kWidest = 576;
  const int64_t keys = scores.back();
  const Shape batch = batch_of(scores);
  const Tensor identity = (query_index(keys) == key_index(keys)).to(DType::f32);
  std::vector<Tensor> strips;
  for (int64_t first = 0; first < keys; first += kWidest) {
    const Tensor v = identity.slice(1, first, first + kWidest);
    manual_seed(seed);
    strips.push_back(attention(Tensor::zeros(with_extent(scores, -1, 1)),
                               Tensor::zeros(matrices(batch, keys, 1)),
                               v.expand(matrices(batch, keys, v.size(1))),
                               Pattern::full(scores.end()[-2], keys), {.dropout = probability}));
  }
  return (cat(strips, -1) > 0).to(DType::f64) / (1 - probability);
}

/// [length], or with the batch axes before that, each equal or 1.
Shape per_position(Builder& g, const Shape& batch, int64_t length) {
  Shape shape = g.serving(matrices(batch, length, 1));
  shape.pop_back();
  return shape;
}

void add_relations(Builder& g, const Shape& scores, Call& call, std::vector<Value>& operands) {
  int64_t rows = 0;
  for (int count = g.one_of({1, 1, 2, 3, 8}); count > 0; --count) {
    const int64_t lo = g.between(-5, 1);
    call.bounds.push_back({lo, lo + g.below(8)});
    rows += call.bounds.back().hi - lo + 1;
    const std::array sides{per_position(g, batch_of(scores), scores.end()[-2]),
                           per_position(g, batch_of(scores), scores.back())};
    for (const Shape& side : sides) operands.push_back(g.input(g.indices(side, 10)));
    for (const Shape& side : sides)
      operands.push_back(g.percent(30) ? g.input(g.flags(side, 70)) : Value());
  }
  const int64_t size = operands[kQuery].size(-1);
  const Shape table = matrices(g.broadcasting_to(batch_of(scores)), rows, size);
  operands[kTable] = g.input(g.normal(table) * (0.5 / std::sqrt(size)));
}

void add_options(Builder& g, const Shape& scores, Call& call, std::vector<Value>& operands) {
  if (g.percent(35)) {
    Shape shape = g.serving(scores);
    const bool is_dense = g.percent(60);
    for (const int dim : {-2, -1}) {
      if (is_dense && g.percent(25)) shape = with_extent(shape, dim, 1);
    }
    operands[kBias] = is_dense ? g.dense(shape) : g.sparse(shape, g.any_block_size_for(shape));
    call.wide_bias = g.percent(30);
  }
  if (g.percent(25)) {
    const Layout layout = g.layout_serving(scores, g.any_block_size_for(scores));
    const int share = g.one_of({30, 100});
    operands[kMaskedOut] = g.input(to_sparse(g.flags(layout.shape(), share), layout));
  }
  if (scores.size() > 2 && g.percent(25)) {
    const Shape heads = g.percent(50) ? batch_of(scores) : Shape{scores.end()[-3]};
    operands[kSlopes] = g.input(g.uniform(heads, 0, 0.05));
  }
  if (g.percent(25)) add_relations(g, scores, call, operands);
  if (g.percent(25)) call.numbers.soft_cap = g.one_of({2.0, 20.0});
  if (scores.numel() > 0 && g.percent(30)) {
    operands[kLookedUp] = g.input(g.normal({kRandomTableSize}));
    call.score_seed = g.bits();
  }
  call.numbers.softmax = g.percent(85);
  if (scores.size() > 2 && call.numbers.softmax && g.percent(20))
    operands[kSinks] = g.input(g.normal({scores.end()[-3]}) * 2);
  if (scores.numel() > 0 && g.percent(25)) {
    call.numbers.dropout = g.one_of({0.1, 0.5});
    call.dropout_factors = draw_dropout_factors(scores, call.numbers.dropout, g.seed());
  }
}

std::string describe(const Call& call) {
  const AttentionOptions& numbers = call.numbers;
  std::string text =
      formatted("{} of {} pairs under a pattern {}", sum(call.under.mask).item<int>(),
                call.under.mask.numel(), call.under.pattern.shape());
  if (numbers.scale) text += formatted(", scale {:.3}", *numbers.scale);
  if (numbers.soft_cap) text += formatted(", soft cap {}", *numbers.soft_cap);
  if (numbers.dropout > 0) text += formatted(", dropout {}", numbers.dropout);
  if (!numbers.softmax) text += ", sigmoid weights";
  if (call.wide_bias) text += ", widened bias";
  return text + "; of q, k, v, bias, masked_out, slopes, table, looked up, sinks, relations";
}

Step dense_attention(const Call& call, const std::vector<Value>& operands) {
  return {"attention", operands,
          [=](Args x) {
            return attention(x[kQuery], x[kKey], x[kValue], call.under.pattern,
                             call.options_with(x));
          },
          [=](Args x) { return call.attended(x, call.parts(x)); }};
}

Step sparse_attention(Builder& g, const Call& call, const std::vector<Value>& operands) {
  const Value& v = operands[kValue];
  const Shape result = with_extent(operands[kQuery].shape(), -1, v.size(-1));
  const Layout out = g.percent(40) ? g.layout_serving(result, v.block_size()) : Layout();
  Step step = dense_attention(call, operands);
  step.op = [=](Args x) {
    return attention(x.sparse(kQuery), x.sparse(kKey), x.sparse(kValue), call.under.pattern,
                     call.options_with(x), out);
  };
  step.layout =
      out.defined()
          ? for_batch(out, result)
          : product_of(call.under.mask, for_each_head(stored(v.layout()), result), v.block_size());
  return step;
}

Step paged_attention(Builder& g, const Call& call, const std::vector<Value>& operands) {
  Step step = dense_attention(call, operands);
  const int64_t size = g.one_of({1, 5, 16, 64});
  step.name += formatted(" over pages of {}", size);
  step.op = [=](Args x) {
    return attention(x[kQuery], in_pages(x[kKey], x[kValue], size), call.under.pattern,
                     call.options_with(x));
  };
  return step;
}

Step with_log_sum_exp(const Call& call, const std::vector<Value>& operands) {
  const auto op = [=](Args x) {
    const auto [out, log_sum_exp] = attention_with_log_sum_exp(
        x[kQuery], x[kKey], x[kValue], call.under.pattern, call.options_with(x));
    return cat({out, log_sum_exp.unsqueeze(-1).to(out.dtype())}, -1);
  };
  const auto twin = [=](Args x) {
    const Exponentials parts = call.parts(x);
    const Tensor sees = sum(parts.powers, -1, true) > (x[kSinks].defined() ? -1 : 0);
    return cat({call.attended(x, parts), where(sees, parts.peak + log(parts.total), -kInfinity)},
               -1);
  };
  return {"attention beside its log-sum-exp", operands, op, twin};
}

Step weights(Builder& g, const Call& call, std::vector<Value> operands) {
  const int size = g.block_size_for(call.under.mask.shape());
  operands[kValue] = {};
  return {"attention_weights", operands,
          [=](Args x) {
            return attention_weights(x[kQuery], x[kKey], call.under.pattern, call.options_with(x),
                                     size);
          },
          [=](Args x) {
            const Exponentials parts = call.parts(x);
            return parts.powers / x.rounded(parts.total.expand(parts.powers.shape()));
          },
          covering(call.under.mask, size)};
}

/// Gives the op q, k and v as the heads of one tensor, which is how a fused projection leaves them.
Step from_one_tensor(Step step) {
  step.name += " from one tensor";
  step.op = [op = step.op](Operands x) {
    const std::vector<Tensor> parts =
        split_with_sizes(cat({x[kQuery], x[kKey], x[kValue]}, -3),
                         {x[kQuery].size(-3), x[kKey].size(-3), x[kValue].size(-3)}, -3);
    std::ranges::copy(parts, x.list.begin());
    return op(x);
  };
  return step;
}

Step any_form(Builder& g, const Call& call, const std::vector<Value>& operands) {
  const Value& q = operands[kQuery];
  const Value& v = operands[kValue];
  if (q.is_sparse()) return sparse_attention(g, call, operands);
  if (g.percent(8)) return weights(g, call, operands);
  if (q.dim() == 4 && !v.is_empty() && g.percent(15)) return paged_attention(g, call, operands);
  const Step step =
      (call.numbers.softmax && g.percent(20) ? with_log_sum_exp : dense_attention)(call, operands);
  const bool alike = q.dim() > 2 && q.size(-2) == v.size(-2) && q.size(-1) == v.size(-1);
  return alike && g.percent(25) ? from_one_tensor(step) : step;
}

Value attend(Builder& g, const Value& q, int64_t keys, int64_t value_size) {
  const Shape scores = with_extent(q.shape(), -1, keys);
  Shape batch = batch_of(scores);
  if (!batch.empty() && batch.back() > 1 && g.percent(35))
    batch.back() = batch.back() % 2 == 0 ? batch.back() / 2 : 1;
  const auto heads = [&](int64_t size) {
    const Shape shape = matrices(batch, keys, size);
    return q.is_sparse() ? g.sparse(shape, q.block_size()) : g.dense(shape);
  };
  std::vector<Value> operands{q, heads(q.size(-1)), heads(value_size)};
  operands.resize(kRelations);

  const bool by_group = g.percent(25);
  Call call{pattern_for(g, by_group ? matrices(batch, q.size(-2), keys) : scores)};
  call.under.mask = for_each_head(call.under.mask, scores);
  if (g.percent(20)) call.numbers.scale = g.one_of({0.5, 1.5, -1.0, 0.0}) / std::sqrt(q.size(-1));
  const bool has_options = g.percent(55);
  if (has_options) add_options(g, scores, call, operands);

  Tensor visible = call.under.mask;
  if (operands[kMaskedOut].defined()) visible = visible & ~dense_on_host(operands[kMaskedOut]);
  const bool may_be_extreme = !q.is_sparse() && scores.numel() > 0;
  Step step;
  if (may_be_extreme && !has_options && g.percent(15)) {
    call.numbers.scale = g.one_of({0x1p12, -0x1p30, 0x1p90});
    step = with_whole_products(dense_attention(call, operands));
  } else if (may_be_extreme && !operands[kSlopes].defined() && !operands[kBias].is_sparse() &&
             !operands[kLookedUp].defined() && g.percent(15)) {
    call.wide_bias = false;
    step = with_added_mask(g, dense_attention(call, operands), visible);
  } else {
    step = any_form(g, call, operands);
  }
  if (scores.numel() > 0 && g.percent(50)) step = with_hidden_poison(g, step, visible);
  step.name += ", " + describe(call);
  return g.add(maybe_under_autocast(g, step));
}

Value attention_of(Builder& g, const Value& q) {
  const int64_t keys = g.percent(60) ? q.size(-2) : g.extent();
  return attend(g, q, keys, g.percent(70) ? q.size(-1) : g.between(1, 40));
}

Value rotated(Builder& g, const Value& x) {
  RotaryOptions options{.offset = g.one_of({0, 0, 1000}),
                        .base = g.one_of({10000.0, 50.0}),
                        .interleaved = g.percent(50)};
  if (x.size(-1) % 2 == 1 || g.percent(30)) options.size = 2 * g.between(0, x.size(-1) / 2);
  options.scaling = g.one_of<RotaryScaling>(
      {{}, {}, LinearScaling{3}, Llama3Scaling{.original_length = 64}, YarnScaling{.factor = 4}});
  const Value positions =
      g.percent(50) ? g.input(g.indices(per_position(g, batch_of(x.shape()), x.size(-2)), 500))
                    : Value();
  return g.add({formatted("rotary of {} columns, offset {}, base {}, interleaved {}, scaling {}",
                          options.size.value_or(x.size(-1)), options.offset, options.base,
                          options.interleaved, options.scaling.index()),
                {x, positions},
                [=](Args a) {
                  return a[1].defined() ? rotary(a[0], a[1], options) : rotary(a[0], options);
                }});
}

bool is_query(const Value& x) {
  return x.dim() >= 2 && x.size(-1) >= 1 && x.size(-1) <= 256 && x.size(-2) <= 300 &&
         batch_of(x.shape()).numel() * (x.size(-2) + 16) <= 600;
}

}  // namespace

Value attention_of_a_model(Builder& g) {
  const int64_t size = g.one_of({64, 64, 64, 128, 128, 32, 80, 20, 192, 256});
  const bool decodes = g.percent(16);
  const bool is_long = decodes || g.percent(15);
  const int64_t keys = is_long ? g.between(decodes ? 256 : 129, 320) : g.between(1, 140);
  const int64_t queries = decodes         ? g.between(1, 16)
                          : g.percent(75) ? keys
                                          : g.between(1, keys + 20);
  const Shape batch = is_long || size > 64 ? g.one_of<Shape>({{1}, {1, 2}, {1, 2}, {2, 2}})
                                           : g.one_of<Shape>({{1, 3}, {2, 2}, {2, 2}});
  const Value q = g.dense(matrices(batch, queries, size));
  g.offer(q);
  return attend(g, q, keys, g.percent(80) ? size : g.one_of({24, 64, 128}));
}

Recipes attention_recipes() { return {{4, is_query, attention_of}, {1, is_dense_matrix, rotated}}; }

}  // namespace blksprs::testing::graphs

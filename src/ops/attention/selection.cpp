// Choosing each query's blocks, and what MoBA and NSA put around that.
#include "blksprs/ops/selection.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "core/kernels/attention/selection.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/attention/problem.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kChoose = "choose_blocks";

Tensor checked_always(const ChoiceOptions& options, const Tensor& q, int64_t count) {
  if (!options.always) return allocate({q.size(-2), 0}, DType::i32, q.device());
  const Tensor& always = *options.always;
  check_integer(kChoose, "always", always);
  check_device(kChoose, "always", always, q.device());
  if (always.dim() != 2 || always.size(0) != q.size(-2) || always.size(1) > count) {
    fail(kChoose, "expected always to be [{}, at most {}], got {}", q.size(-2), count,
         always.shape());
  }
  // A number that i32 cannot hold must stay a bad index, or negative.
  const bool fits = always.dtype() == DType::i32;
  return contiguous_as(fits ? always : clamp(always, -1, INT32_MAX), DType::i32);
}

/// Of the whole blocks, [batch..., blocks, d], in the compute type.
Tensor block_sums(const Tensor& k, int64_t block_size) {
  const int64_t blocks = k.size(-2) / block_size;
  const Shape shape = concatenated(leading(k.shape(), 2), {blocks, k.size(-1)});
  if (shape.numel() == 0) return allocate(shape, compute_type(k.dtype()), k.device());
  const Tensor whole = reshaped(slice_view(k, k.dim() - 2, 0, blocks * block_size),
                                {shape.numel() / k.size(-1), block_size, k.size(-1)});
  return reshaped(backend(k.device()).reduction.reduce(ReduceOp::sum, whole), shape);
}

Pattern moba_pattern(std::string_view op, const Tensor& q, const Tensor& k, int64_t block_size,
                     int64_t count, const Tensor& lengths = {}) {
  const NoGrad no_grad;
  const Tensor cast = autocast_operand(op, "q", q);
  const Tensor keys = operand_like(op, "k", k, cast);
  check_heads(op, cast, keys, keys);
  check_positive(op, "block_size", block_size);
  check_positive(op, "count", count);
  const int64_t queries = q.size(-2);
  const int64_t length = k.size(-2);
  const int64_t size = std::min(block_size, std::max<int64_t>(length, 1));
  const int64_t blocks = ceil_div(length, size);
  if (lengths.defined()) {
    check_integer(op, "lengths", lengths);
    check_device(op, "lengths", lengths, q.device());
    if (q.dim() != 4 || lengths.shape() != Shape{q.size(0)})
      fail(op, "expected q of four axes with a length each, got {} and {}", q.shape(),
           lengths.shape());
  }
  Pattern causal = lengths.defined() ? Pattern::causal(length).last_queries_at(queries, lengths)
                                     : Pattern::causal(queries, length);
  if (count >= blocks) return causal;

  // Sums rank as the means do. Rounded to q's type, they would often rank otherwise.
  const Tensor sums = block_sums(keys, size);
  const auto position = [&](const Expr& batch, const Expr& query) {
    return query - queries + (lengths.defined() ? lookup(lengths, batch) : Expr(length));
  };
  const Shape batch = lengths.defined() ? Shape{q.size(0), 1} : Shape();
  const Pattern earlier = Pattern::from_function(
      concatenated(batch, {queries, sums.size(-2)}),
      [&](const auto& p) { return (p.key + 1) * size <= position(p.batch, p.query); });
  if (!lengths.defined()) {
    const Tensor own = blocks_of_queries(q, length, size).unsqueeze(1);
    const Tensor chosen = choose_blocks(cast, sums, earlier, count, {.scale = 1, .always = own});
    return Pattern::selected(chosen, size, length) & causal;
  }
  const Pattern in_own_block =
      Pattern::from_function(concatenated(batch, {queries, length}), [&](const auto& p) {
        return p.key >= floor_divide(position(p.batch, p.query), size) * size;
      });
  const Tensor chosen = choose_blocks(cast, sums, earlier, count - 1, {.scale = 1});
  return (Pattern::selected(chosen, size, length) | in_own_block) & causal;
}

}  // namespace

Tensor blocks_of_queries(const Tensor& q, int64_t keys, int64_t block_size) {
  const Tensor positions =
      Tensor::arange(q.size(-2), {DType::f64, q.device()}) + (keys - q.size(-2));
  return ((positions + 0.5) / block_size).to(DType::i32);
}

Tensor choose_blocks(const Tensor& q, const Tensor& k, const Pattern& pattern, int64_t count,
                     const ChoiceOptions& options) {
  const OpScope scope(kChoose, q, k);
  const NoGrad no_grad;
  check_pattern_lengths(kChoose, count, 0);
  for (const auto& [name, value] :
       {std::pair("rows_per_block", options.rows_per_block), std::pair("span", options.span)}) {
    check_positive(kChoose, name, value);
    check_pattern_lengths(kChoose, value, 0);
  }
  const DType dtype = autocast_type(kChoose, "q", q);
  check_defined(kChoose, "k", k);
  const bool is_finer = is_half(dtype) && k.dtype() == DType::f32;
  const Tensor rounded = is_finer ? k.to(dtype) : k;
  const AttentionOptions scoring{.scale = options.scale, .score = options.score};
  const AttentionProblem scores =
      prepare_attention(kChoose, q, rounded, rounded, pattern, scoring).problem;

  Shape shape = concatenated(leading(q.shape(), 1), {count});
  const bool has_packs = options.by_group && q.dim() > 2 && q.size(-3) > 0;
  if (has_packs) {
    shape.end()[-3] = k.size(-3);
    check_pattern_fits(kChoose, pattern, concatenated(leading(shape, 1), {k.size(-2)}));
  }
  const Tensor always = checked_always(options, q, count);
  Tensor chosen = allocate(shape, DType::i32, q.device());
  copy_into(slice_view(chosen, q.dim() - 1, 0, always.size(1)), always);
  const Tensor rest = slice_view(chosen, q.dim() - 1, always.size(1), count - always.size(1));
  if (rest.numel() == 0 || k.numel() == 0) {
    fill(rest, -1);
    return chosen;
  }
  const Tensor remainder =
      is_finer ? reshaped(finite_part(k - rounded).to(dtype), scores.k.shape()) : Tensor();
  backend(q.device())
      .selection.choose({scores, remainder, has_packs ? scores.group() : 1, options.rows_per_block,
                         options.span, always},
                        reshaped(chosen, {leading(shape, 2).numel(), q.size(-2), count}));
  return chosen;
}

Pattern moba_pattern(const Tensor& q, const Tensor& k, int64_t block_size, int64_t count,
                     const Tensor& lengths) {
  const OpScope scope("moba_pattern", q, k, lengths);
  return moba_pattern("moba_pattern", q, k, block_size, count, lengths);
}

Tensor moba_attention(const Tensor& q, const Tensor& k, const Tensor& v, int64_t block_size,
                      int64_t count, const AttentionOptions& options) {
  constexpr auto kOp = "moba_attention";
  const OpScope scope(kOp, q, k, v);
  const Tensor cast = autocast_operand(kOp, "q", q);
  const Tensor keys = operand_like(kOp, "k", k, cast);
  if (const SequenceDivision* division = options.division) {
    return division->attend(cast, keys, v, Pattern::causal(division->length()), options,
                            [&](const Tensor& own_q, const Tensor& own_k) {
                              return moba_pattern(kOp, own_q, own_k, block_size, count);
                            });
  }
  return attention(cast, keys, v, moba_pattern(kOp, cast, keys, block_size, count), options);
}

}  // namespace blksprs

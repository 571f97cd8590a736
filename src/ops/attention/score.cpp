#include "ops/attention/score.hpp"

#include "blksprs/ops/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "core/tensor/read_log.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr int kMostRelations = 8;

/// What each built-in option adds to a pair's score.
class BuiltIn {
 public:
  BuiltIn(std::string_view op, const Shape& scores, const Tensor& lengths, const ScorePart* part,
          AttentionOperands& operands)
      : op_(op),
        part_(part),
        scores_(part != nullptr ? part->whole : scores),
        operands_(operands),
        own_extents_(pair_extents(scores)) {
    if (has_some_heads()) pair_.head += part->first_head;
    if (part != nullptr && part->keys.defined()) {
      row_ = trusted_lookup(part->rows, {pair_.query});
      pair_.position = pair_.query = trusted_lookup(part->queries, {pair_.query});
      pair_.key = trusted_lookup(part->keys, {pair_.key});
    }
    if (lengths.defined())
      pair_.position = pair_.query - extents_[2] + trusted_lookup(lengths, {pair_.batch});
  }

  const AttentionPair& pair() const { return pair_; }

  Expr bias(const AnyTensor& bias) const {
    check_floating(op_, "bias", bias);
    check_fits_scores(op_, "bias", bias, scores_, q().device());
    if (!bias.is_sparse() && bias.shape().back() != extents_[3])
      return along(bias.dense().select(-1, 0), extents_[2], pair_.query);
    if (!bias.is_sparse() && bias.shape().end()[-2] == 1)
      return along(bias.dense().select(-2, 0), extents_[3], pair_.key);
    if (part_ != nullptr && bias.is_sparse())
      fail(op_, "expected a dense bias for a divided sequence, got a sparse one");
    if (part_ != nullptr)
      return along(bias.dense().flatten(-2, -1), extents_[2] * extents_[3],
                   pair_.query * extents_[3] + pair_.key);
    take_as_bias(bias);
    return variable(Variable::bias);
  }

  /// For an entry for each pair, which kernels read tile by tile.
  void take_as_bias(const AnyTensor& bias) const {
    const DType dtype = bias.dtype() == q().dtype() ? q().dtype() : compute_type(q().dtype());
    if (!bias.is_sparse()) {
      operands_.bias = bias.dense().to(dtype);
      return;
    }
    constexpr int kSmallestBlock = 16;
    const BlksprsTensor sparse = bias.sparse().to(dtype);
    operands_.bias = sparse.layout().block_size() < kSmallestBlock
                         ? adapt_layout(sparse, kSmallestBlock)
                         : sparse;
  }

  Expr alibi(const Tensor& slopes) const {
    const Tensor table = per_head("alibi_slopes", slopes).reshape({extents_[0], extents_[1]});
    return -lookup(table, pair_.batch, pair_.head) * abs(pair_.position - pair_.key);
  }

  Expr relative(const RelativeEmbeddings& embeddings) const {
    const auto& [table, relations] = embeddings;
    const Tensor products = products_with(table, rows_for(relations));
    std::optional<Expr> total;
    for (int64_t n = 0, first = 0; n < std::ssize(relations); ++n) {
      const auto& [query, key, lo, hi, query_valid, key_valid] = relations[n];
      const Side of_query{formatted("relation {}'s query", n), extents_[2], pair_.query};
      const Side of_key{formatted("relation {}'s key", n), extents_[3], pair_.key};
      const Expr a = coordinate(of_query, query);
      const Expr row = clamp(a - coordinate(of_key, key), lo, hi) + (first - lo);
      Expr term = trusted_lookup(products, {pair_.batch, variable(Variable::head), row_, row});
      if (query_valid) term = where(is_valid(of_query, *query_valid), term, 0);
      if (key_valid) term = where(is_valid(of_key, *key_valid), term, 0);
      total = total ? *total + term : term;
      first += hi - lo + 1;
    }
    return total.value_or(0);
  }

  /// For all of the call's heads.
  Tensor sinks(const Tensor& given) const {
    const Tensor all = per_head("sinks", given);
    return has_some_heads() ? own_heads(all.reshape({extents_[0], -1}), 1).contiguous().flatten()
                            : all;
  }

 private:
  /// [all heads], in the compute type.
  Tensor per_head(std::string_view name, const Tensor& x) const {
    check_floating(op_, name, x);
    check_device(op_, name, x, q().device());
    const Shape heads = batch_.empty() ? Shape{1} : batch_;
    if (!broadcasts_to(x.shape(), heads))
      fail(op_, "expected {} that broadcast to the heads {}, got {}", name, batch_, x.shape());
    return x.to(compute_type(q().dtype())).expand(heads).contiguous().reshape({heads.numel()});
  }

  bool has_some_heads() const { return own_extents_[1] != extents_[1]; }
  Tensor own_heads(const Tensor& x, int axis) const {
    return x.slice(axis, part_->first_head, part_->first_head + own_extents_[1]);
  }

  /// The queries or the keys.
  struct Side {
    std::string name;
    int64_t length;
    Expr index;
  };

  const Tensor& q() const { return operands_.q; }

  /// The entry of x, which broadcasts to [batch..., heads, length].
  Expr along(const Tensor& x, int64_t length, const Expr& index) const {
    // An axis that x lacks is not copied out, unless it is one of several batch axes.
    const int64_t heads = x.dim() > 1 ? x.size(-2) : 1;
    Shape shape = concatenated(batch_, {length});
    if (!batch_.empty()) shape[batch_.size() - 1] = heads;
    const bool is_shared = x.dim() < 3 || leading(x.shape(), 2).numel() == 1;
    const int64_t batch = is_shared ? 1 : extents_[0];
    if (is_shared && batch_.size() > 1) std::fill(shape.begin(), shape.end() - 2, 1);
    return trusted_lookup(x.expand(shape).reshape({batch, heads, length}),
                          {minimum(pair_.batch, batch - 1), minimum(pair_.head, heads - 1), index});
  }

  Expr entry(const Side& side, std::string_view name, const Tensor& x) const {
    const Shape rows = concatenated(batch_, {side.length, 1});
    const Tensor like = strided_view(q(), rows, Shape(rows.size(), 0));
    return along(per_position(op_, name, x, like), side.length, side.index);
  }

  Expr coordinate(const Side& side, const Tensor& x) const {
    check_integer(op_, side.name, x);
    return entry(side, side.name, x);
  }

  Expr is_valid(const Side& side, const Tensor& x) const {
    check_dtype(op_, side.name + "_valid", x, DType::boolean);
    return entry(side, side.name + "_valid", x);
  }

  int64_t rows_for(const std::vector<Relation>& relations) const {
    constexpr int64_t kFarthest = int64_t{1} << 40;
    if (relations.empty() || relations.size() > kMostRelations)
      fail(op_, "expected 1 to {} relations, got {}", kMostRelations, relations.size());
    int64_t rows = 0;
    for (size_t n = 0; n < relations.size(); ++n) {
      const auto [lo, hi] = std::pair(relations[n].lo, relations[n].hi);
      if (lo > hi || lo < -kFarthest || hi > kFarthest)
        fail(op_, "expected relation {} to have lo <= hi, within ±2^40, got {} and {}", n, lo, hi);
      rows += hi - lo + 1;
    }
    return rows;
  }

  /// Of each query with each row. They are in the compute type: they are not scaled, so rounding
  /// them would show in the weights.
  Tensor products_with(const Tensor& given, int64_t rows) const {
    Tensor table = operand_like(op_, "the relative table", given, q());
    if (table.dim() < 2 || table.size(-2) != rows || table.size(-1) != q().size(-1) ||
        !broadcasts_to(leading(table.shape(), 2), batch_)) {
      fail(op_, "expected a relative table [{}, {}], whose batch axes broadcast to {}, got {}",
           rows, q().size(-1), batch_, table.shape());
    }
    if (has_some_heads() && table.dim() > 2 && table.size(-3) > 1) table = own_heads(table, -3);
    const Autocast exact(std::nullopt);
    return matmul(finite_part(q()), table.to(compute_type(q().dtype())).transpose(-2, -1))
        .reshape({own_extents_[0], own_extents_[1], own_extents_[2], rows});
  }

  std::string_view op_;
  const ScorePart* part_;
  /// With a part, these are the whole's.
  const Shape& scores_;
  AttentionOperands& operands_;
  PairExtents own_extents_;
  Shape batch_ = leading(scores_, 2);
  PairExtents extents_ = pair_extents(scores_);
  AttentionPair pair_ = traced_pair(extents_[2], extents_[3]);
  Expr row_ = pair_.query;
};

Expr whole_score(std::string_view op, const AttentionOptions& options, const BuiltIn& built_in) {
  AttentionPair pair = built_in.pair();
  if (options.soft_cap) pair.score = *options.soft_cap * tanh(pair.score / *options.soft_cap);
  if (options.bias) pair.score += built_in.bias(*options.bias);
  if (options.relative) pair.score += built_in.relative(*options.relative);
  if (options.alibi_slopes) pair.score += built_in.alibi(*options.alibi_slopes);
  if (!options.score) return pair.score;
  const Expr result = options.score(pair);
  if (node_of(result).kind == ValueKind::boolean) {
    fail(op,
         "expected the score function to return a number, got a boolean: {}; to hide pairs, "
         "use Pattern::from_function",
         to_string(result));
  }
  return result.to(DType::f64);
}

/// With q's batch axes in place of the one that an expression sees.
Tensor with_batch_axes(const PairTable& found, const Shape& scores) {
  Shape shape = found.shape[0] == 1 ? Shape(scores.size(), 1) : scores;
  const auto own = static_cast<int>(std::min<size_t>(scores.size(), 3));
  std::copy(found.shape.end() - own, found.shape.end(), shape.end() - own);
  return found.table.reshape(shape);
}

}  // namespace

ScoreFunction traced_score(std::string_view op, const AttentionOptions& options,
                           const Shape& scores, const Tensor& lengths, const ScorePart* part,
                           AttentionOperands& operands) {
  ScoreFunction score{.batch = leading(scores, 2), .softmax = options.softmax};
  const bool is_given =
      options.soft_cap || options.bias || options.relative || options.alibi_slopes || options.score;
  if (!is_given && !options.sinks) return score;
  const BuiltIn built_in(op, scores, lengths, part, operands);
  if (options.sinks) {
    operands.sinks = built_in.sinks(*options.sinks);
    score.sinks = operands.sinks.detach();
    ReadLog::note(*options.sinks);
  }
  if (!is_given) return score;

  const Expr result = whole_score(op, options, built_in);
  const PairExtents extents = pair_extents(scores);
  PairTable found;
  score.formula = formula_of(op, result, extents,
                             operands.bias.defined() || part != nullptr ? nullptr : &found);
  check_tables(op, score.formula, operands.q.device(), std::ranges::count(extents, 0) == 0);
  if (found.table.defined()) {
    check_device(op, "each table", found.table, operands.q.device());
    built_in.take_as_bias(with_batch_axes(found, scores));
  }
  const auto learns = [](const Tensor& x) {
    ReadLog::note(x);
    return grad_enabled() && x.requires_grad();
  };
  if (const AnyTensor& bias = operands.bias; score.formula.code.uses(Variable::bias)) {
    score.bias = bias.is_sparse() ? AnyTensor(bias.sparse().detach()) : bias.dense().detach();
    score.bias_learns = learns(bias.values());
  }
  for (Tensor& table : score.formula.tables) {
    score.tables_learn.push_back(learns(table));
    table = operands.tables.emplace_back(table.contiguous()).detach();
  }
  return score;
}

}  // namespace blksprs

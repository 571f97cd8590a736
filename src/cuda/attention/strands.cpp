#include "cuda/attention/strands.hpp"

#include "core/pattern/pattern_node.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs::cuda {
namespace {

/// [batch, heads, ...] as [all heads, ...].
Shape by_all_heads(const Tensor& x) {
  return concatenated({x.size(0) * x.size(1)}, Shape(x.shape().begin() + 2, x.shape().end()));
}

/// A copy if the strides allow no view.
Tensor joined_heads(const Tensor& x) { return x.defined() ? reshaped(x, by_all_heads(x)) : x; }

/// Where kernels write x, with its heads joined.
class Target {
 public:
  explicit Target(const Tensor& x)
      : x_(x),
        is_view_(reshaped_strides(x.shape(), x.strides(), by_all_heads(x)).has_value()),
        joined_(joined_heads(is_view_ ? x : allocate_like(x))) {}

  const Tensor& joined() const { return joined_; }
  void finish() const {
    if (!is_view_) copy_into(x_, reshaped(joined_, x_.shape()));
  }

 private:
  const Tensor& x_;
  bool is_view_;
  Tensor joined_;
};

/// The formula in the variables of a bundle, whose batch counts strands and whose head all heads.
Formula on_strands(const Formula& whole, const Bundle& bundle, int64_t heads) {
  Formula own{{}, whole.numbers, whole.tables};
  Code& code = own.code;
  const auto number = [&](int64_t value) {
    own.numbers.push_back({static_cast<double>(value), value});
    return code.add(
        {Instruction::kNumber, ValueKind::integer, static_cast<int>(own.numbers.size()) - 1});
  };
  const auto read = [&](Variable which) {
    return code.add({Instruction::kVariable, ValueKind::integer, static_cast<int>(which)});
  };
  std::optional<int> step;
  const auto token = [&](Variable index, const Strands& strands) {
    if (!step) step = number(strands.step);
    const int first = code.function(ElementOp::add, {read(Variable::batch), number(strands.first)});
    return code.function(ElementOp::add,
                         {code.function(ElementOp::mul, {read(index), *step}), first});
  };
  const auto rewritten = [&](const Instruction& instruction) {
    if (instruction.is(Variable::query)) return token(Variable::query, bundle.queries);
    if (instruction.is(Variable::key)) return token(Variable::key, bundle.keys);
    if (!instruction.is(Variable::batch) && !instruction.is(Variable::head))
      return code.add(instruction);
    return code.function(
        instruction.is(Variable::batch) ? ElementOp::floor_divide : ElementOp::remainder,
        {read(Variable::head), number(heads)});
  };
  std::vector<int> values;
  for (Instruction instruction : whole.code) {
    for (int& operand : instruction.operands) operand = values[operand];
    values.push_back(rewritten(instruction));
  }
  return own;
}

/// For a dense bias or its gradient: [strands, batch..., queries, keys].
Tensor pairs_of(const Bundle& bundle, const Tensor& x, size_t rank) {
  const Tensor all = reshaped(x, with_rank(x.shape(), rank + 2));
  const Tensor rows = bundle.queries.view(all, all.dim() - 2);
  Shape shape = rows.shape();
  Shape strides = rows.strides();
  const int64_t along = strides.back();
  shape.back() = bundle.keys.length;
  strides.back() *= bundle.keys.step;
  strides[0] += along;
  return strided_view(rows, shape, strides, bundle.keys.first * along);
}

/// Calls `f(bundle, its problem)`.
template <class F>
void for_each_bundle(const std::vector<Bundle>& bundles, const AttentionProblem& whole, F f) {
  const std::array qkv{joined_heads(whole.q), joined_heads(whole.k), joined_heads(whole.v)};
  for (const Bundle& bundle : bundles) {
    const auto& [queries, keys, pattern] = bundle;
    AttentionProblem own = whole;
    own.q = queries.view(qkv[0], 1);
    own.k = keys.view(qkv[1], 1);
    own.v = keys.view(qkv[2], 1);
    ScoreFunction& score = own.score;
    score.batch = concatenated({queries.count}, whole.score.batch);
    own.pattern = pattern;
    own.pattern_batch = check_pattern_fits("attention", pattern,
                                           concatenated(score.batch, {queries.length, keys.length}),
                                           whole.k.size(1));
    score.formula = on_strands(score.formula, bundle, whole.q.size(1));
    if (score.bias.defined())
      score.bias = pairs_of(bundle, score.bias.dense(), whole.score.batch.size());
    if (score.sinks.defined()) {
      score.sinks =
          contiguous_of(strided_view(score.sinks, {queries.count, whole.all_heads()}, {0, 1}));
    }
    f(bundle, own);
  }
}

}  // namespace

std::vector<Bundle> bundles_of(const AttentionProblem& problem) {
  const AnyTensor& bias = problem.score.bias;
  if (problem.dropout.active() || (bias.defined() && bias.is_sparse())) return {};
  return bundles_of(problem.pattern, problem.score.batch.size());
}

Tensor forward_by_strands(const AttentionKernels& kernels, const std::vector<Bundle>& bundles,
                          const AttentionProblem& problem, const Tensor& out) {
  const Target target(out);
  Tensor totals = allocate(leading(out.shape(), 1), compute_type(out.dtype()), out.device());
  for_each_bundle(bundles, problem, [&](const Bundle& bundle, const AttentionProblem& own) {
    copy_into(bundle.queries.view(joined_heads(totals), 1),
              kernels.forward(own, bundle.queries.view(target.joined(), 1)));
  });
  target.finish();
  return totals;
}

void backward_by_strands(const AttentionKernels& kernels, const std::vector<Bundle>& bundles,
                         const AttentionProblem& problem, const AttentionOutputs& results,
                         const AttentionOutputs& incoming, const AttentionGradients& gradients,
                         const ScoreGradients& score_gradients) {
  const std::array targets{Target(gradients.dq), Target(gradients.dk), Target(gradients.dv)};
  if (problem.q.size(2) < bundles[0].queries.step) {  // some strands have no query
    fill(targets[1].joined(), 0);
    fill(targets[2].joined(), 0);
  }
  const AttentionOutputs whole{joined_heads(results.out), joined_heads(results.log_sum_exp)};
  const AttentionOutputs dwhole{joined_heads(incoming.out), joined_heads(incoming.log_sum_exp)};
  for_each_bundle(bundles, problem, [&](const Bundle& bundle, const AttentionProblem& own) {
    const auto rows_of = [&](const Tensor& x) { return bundle.queries.view(x, 1); };
    const auto outputs_of = [&](const AttentionOutputs& x) {
      return AttentionOutputs{rows_of(x.out), x.log_sum_exp.defined()
                                                  ? contiguous_of(rows_of(x.log_sum_exp))
                                                  : Tensor()};
    };
    const auto& [dbias, dtables, dsinks] = score_gradients;
    const ScoreGradients dscore{
        dbias.defined() ? pairs_of(bundle, dbias, problem.score.batch.size()) : dbias, dtables,
        dsinks.defined() ? zeros_like(rows_of(dsinks)) : dsinks};
    kernels.backward(own, outputs_of(whole), outputs_of(dwhole),
                     {rows_of(targets[0].joined()), bundle.keys.view(targets[1].joined(), 1),
                      bundle.keys.view(targets[2].joined(), 1)},
                     dscore);
    if (dsinks.defined()) copy_into(rows_of(dsinks), dscore.dsinks);
  });
  for (const Target& target : targets) target.finish();
}

}  // namespace blksprs::cuda

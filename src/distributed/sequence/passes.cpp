// A rank attends to its own keys, and then to those of each round, while the next round's travel.
// The passes are merged by their log-sum-exps. Backward fetches the keys again, so that a rank
// never holds more than two rounds of them, and returns their gradients to their owners.
#include "distributed/sequence/passes.hpp"

#include <numeric>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/fusion.hpp"
#include "core/runtime/generator.hpp"
#include "ops/support.hpp"

namespace blksprs::distributed {
namespace {

using Round = Itinerary::Round;

/// A tensor on its way here.
struct Delivery {
  Tensor take() {
    transfer.finish();
    return std::move(arriving);
  }

  Tensor arriving{};
  Transfer transfer{};
};

Tensor rows_in(const Tensor& x, const Round& round) {
  return slice_view(x, 2, round.rows.begin, round.rows.end - round.rows.begin);
}

/// Merges the results of a pass into `all`, which has the same rows.
void merge_into(const AttentionOutputs& all, const AttentionOutputs& part) {
  using Exprs = BuiltInFusion::Exprs;
  constexpr ValueKind kReal = ValueKind::floating;
  static const BuiltInFusion weigh({kReal, kReal}, [](const Exprs& x) -> Exprs {
    const Expr largest = maximum(x[0], x[1]);
    const Expr shift = where(largest == -INFINITY, 0, largest);
    const Expr total = exp(x[0] - shift) + exp(x[1] - shift);
    const Expr divisor = where(total == 0, 1, total);
    return {exp(x[0] - shift) / divisor, exp(x[1] - shift) / divisor, shift + log(total)};
  });
  static const BuiltInFusion mix({kReal, kReal, kReal, kReal},
                                 [](const Exprs& x) { return Exprs{x[0] * x[1] + x[2] * x[3]}; });
  const Tensor kept = allocate_like(part.log_sum_exp);
  const Tensor added = allocate_like(part.log_sum_exp);
  weigh({all.log_sum_exp, part.log_sum_exp}, {kept, added, all.log_sum_exp});
  mix({all.out, kept.unsqueeze(-1), part.out, added.unsqueeze(-1)}, {all.out});
}

void add_to(const Tensor& total, const Tensor& term) {
  apply(ElementOp::add, total.dtype(), total, {total, term});
}

class Passes {
 public:
  Passes(std::shared_ptr<Peers> peers, std::shared_ptr<const Itinerary> itinerary,
         AttentionProblem own, ScorePart part, double dropout)
      : peers_(std::move(peers)),
        itinerary_(std::move(itinerary)),
        own_(std::move(own)),
        part_(std::move(part)) {
    own_.has_other_keys = true;
    for (size_t n = 0; n < rounds().size(); ++n)
      dropouts_.push_back(next_dropout_rule(dropout, device()));
  }

  AttentionOutputs forward() const {
    const Tensor tokens = own_tokens();
    Delivery next = fetch(tokens, 0);
    AttentionOutputs all = results_of(own_);
    all.out = for_sums(all.out);
    for (size_t n = 0; n < rounds().size(); ++n) {
      const Tensor keys = next.take();
      next = fetch(tokens, n + 1);
      const Round& round = rounds()[n];
      if (!round.pattern.defined()) continue;
      const AttentionOutputs part = results_of(problem_of(n, keys));
      if (own_.score.softmax) {
        merge_into({rows_in(all.out, round), rows_in(all.log_sum_exp, round)}, part);
      } else {
        add_to(rows_in(all.out, round), part.out);
      }
    }
    return {converted(all.out, own_.q.dtype()), all.log_sum_exp};
  }

  /// As the list of AttentionOperands, with q, k and v on four axes.
  Gradients backward(const AttentionOutputs& results, const Tensor& dout, bool sinks_learn) const {
    peers_->agree(device(), "the backward pass of attention");
    const Tensor tokens = own_tokens();
    Delivery next = fetch(tokens, 0);
    PassGradients all = gradients_of(own_, results, dout, sinks_learn);
    all.dq = for_sums(all.dq);
    all.dtokens = contiguous_as(all.dtokens, compute_type(dout.dtype()));
    Delivery returning;
    const auto add_returned = [&](const Round& round) {
      const Tensor shares = returning.take();
      if (shares.numel() == 0) return;
      all.dtokens = index_add(all.dtokens, 0, round.sent_rows.kept_on(device()),
                              shares.to(all.dtokens.dtype()));
    };
    for (size_t n = 0; n < rounds().size(); ++n) {
      Tensor carried = next.take();  // the keys, and then their gradients
      next = fetch(tokens, n + 1);
      const Round& round = rounds()[n];
      if (round.pattern.defined()) {
        const PassGradients part = gradients_of(
            problem_of(n, carried),
            {rows_in(results.out, round), contiguous_of(rows_in(results.log_sum_exp, round))},
            rows_in(dout, round), false);
        add_to(rows_in(all.dq, round), part.dq);
        for (size_t table = 0; table < part.dscore.dtables.size(); ++table) {
          if (const Tensor& term = part.dscore.dtables[table]; term.defined())
            add_to(all.dscore.dtables[table], term);
        }
        carried = part.dtokens;
      }
      if (n > 0) add_returned(rounds()[n - 1]);
      returning = send(carried, round.received, round.sent);
    }
    add_returned(rounds().back());
    const auto [dk, dv] = keys_and_values(all.dtokens);
    Gradients grads{all.dq, dk, dv, {}, sinks_learn ? sum(all.dscore.dsinks, 1) : Tensor()};
    grads.insert(grads.end(), all.dscore.dtables.begin(), all.dscore.dtables.end());
    return grads;
  }

 private:
  struct PassGradients {
    Tensor dq;
    Tensor dtokens;
    ScoreGradients dscore;
  };

  const std::vector<Round>& rounds() const { return itinerary_->rounds; }
  Device device() const { return own_.q.device(); }

  /// Keys travel token by token, each with its values: [count, batch, heads, both sizes].
  Tensor room_for_tokens(int64_t count) const {
    const Tensor& k = own_.k;
    return allocate({count, k.size(0), k.size(1), k.size(3) + own_.v.size(3)}, k.dtype(), device());
  }

  std::pair<Tensor, Tensor> keys_and_values(const Tensor& tokens) const {
    const std::vector<Tensor> both =
        split_view(tokens.permute({1, 2, 0, 3}), 3, {own_.k.size(3), own_.v.size(3)});
    return {both[0], both[1]};
  }

  Tensor own_tokens() const {
    Tensor tokens = room_for_tokens(own_.k.size(2));
    const auto [k, v] = keys_and_values(tokens);
    copy_into(k, own_.k);
    copy_into(v, own_.v);
    return tokens;
  }

  Delivery send(const Tensor& tokens, const std::vector<int64_t>& leaving,
                const std::vector<int64_t>& arriving) const {
    const Tensor room =
        room_for_tokens(std::accumulate(arriving.begin(), arriving.end(), int64_t{0}));
    const auto pieces = [](const Tensor& all, const std::vector<int64_t>& counts) {
      std::vector<Tensor> views = split_view(all, 0, counts);
      std::ranges::replace_if(
          views, [](const Tensor& x) { return x.numel() == 0; }, Tensor());
      return views;
    };
    return {room,
            peers_->channel(device()).exchange(pieces(tokens, leaving), pieces(room, arriving))};
  }

  Delivery fetch(const Tensor& tokens, size_t n) const {
    if (n == rounds().size()) return {};
    const Round& round = rounds()[n];
    return send(index_select(tokens, 0, round.sent_rows.kept_on(device())), round.sent,
                round.received);
  }

  AttentionProblem problem_of(size_t n, const Tensor& keys) const {
    const Round& round = rounds()[n];
    AttentionProblem problem = own_;
    problem.q = rows_in(own_.q, round);
    std::tie(problem.k, problem.v) = keys_and_values(keys);
    problem.pattern = round.pattern;
    problem.dropout = dropouts_[n];
    problem.score.sinks = {};  // they count once, in the first pass
    for (Tensor& table : problem.score.formula.tables) {
      const auto is = [&](const Tensor& own) { return table.data<void>() == own.data<void>(); };
      if (is(part_.keys)) {
        table = round.positions.kept_on(device());
      } else if (is(part_.queries) || is(part_.rows)) {
        table = slice_view(table, 0, round.rows.begin, problem.q.size(2));
      }
    }
    return problem;
  }

  static AttentionOutputs results_of(const AttentionProblem& problem) {
    const Tensor out = allocate_in_order_of(problem.q, problem.v.size(3));
    return {out, backend(out.device()).attention.forward(problem, out)};
  }

  PassGradients gradients_of(const AttentionProblem& problem, const AttentionOutputs& results,
                             const Tensor& dout, bool sinks_learn) const {
    PassGradients found{allocate_in_order_of(problem.q, problem.q.size(3)),
                        room_for_tokens(problem.k.size(2)), zeros_for_score(problem, sinks_learn)};
    const auto [dk, dv] = keys_and_values(found.dtokens);
    backend(device()).attention.backward(problem, results, {dout, {}}, {found.dq, dk, dv},
                                         found.dscore);
    return found;
  }

  /// It keeps the order in memory.
  static Tensor converted(const Tensor& x, DType dtype) {
    if (x.dtype() == dtype) return x;
    if (x.is_contiguous()) return copy_of(x, dtype);
    return transposed_view(copy_of(transposed_view(x, 1, 2), dtype), 1, 2);
  }

  /// In the compute type, if more than one pass adds to it.
  Tensor for_sums(const Tensor& x) const {
    return rounds().size() > 1 ? converted(x, compute_type(x.dtype())) : x;
  }

  std::shared_ptr<Peers> peers_;
  std::shared_ptr<const Itinerary> itinerary_;
  AttentionProblem own_;
  ScorePart part_;
  std::vector<DropoutRule> dropouts_;
};

}  // namespace

Tensor attention_in_passes(const std::shared_ptr<Peers>& peers,
                           const std::shared_ptr<const Itinerary>& itinerary,
                           const PreparedAttention& prepared, const ScorePart& part,
                           double dropout) {
  const AttentionOperands& x = prepared.operands;
  const Passes passes(peers, itinerary, prepared.problem, part, dropout);
  const AttentionOutputs results = passes.forward();
  const std::vector<Tensor> inputs = x.list();
  const std::vector<Saved<Tensor>> watched(inputs.begin(), inputs.end());
  return attach_gradient(
      reshaped(results.out, x.result_shape()), inputs,
      [passes, watched, out = Saved(results.out), totals = results.log_sum_exp,
       sinks_learn = x.sinks.requires_grad()](const Tensor& dout) {
        for (const Saved<Tensor>& saved : watched) saved.get();
        Gradients grads = passes.backward({out.get(), totals}, as_four_axes(dout), sinks_learn);
        for (int n = 0; n < 3; ++n) grads[n] = reshaped(grads[n], watched[n].get().shape());
        return grads;
      });
}

}  // namespace blksprs::distributed

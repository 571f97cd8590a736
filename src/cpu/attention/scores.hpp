// A problem's ScoreFunction and its gradients, for the visible pairs of one query.
#pragma once

#include <algorithm>

#include "core/expr/derivatives.hpp"
#include "core/expr/interpreter.hpp"
#include "core/kernels/attention/attention.hpp"
#include "core/layout/layout_impl.hpp"
#include "cpu/arrays.hpp"

namespace blksprs::cpu {

/// Of a query of one head, counted over the batch, and where they lie in a strip's matrices.
struct VisiblePairs {
  int64_t head;
  int64_t query = 0;
  int64_t row = 0;
  std::vector<int64_t> keys{};
  std::vector<int64_t> columns{};
};

/// What is to be added to an element of a table's gradient. Threads work these out side by side,
/// and they are added in a fixed order.
struct TableShare {
  int table;
  int64_t offset;
  double value;
};
using TableShares = std::vector<TableShare>;

template <class T>
class Scores {
 public:
  explicit Scores(const AttentionProblem& problem) : problem_(problem) {
    if (!score_.bias.defined()) return;
    bias_ = contiguous_as(score_.bias.values(), kTypeOf<T>);
    bias_batch_ = BatchMap(leading(score_.bias.shape(), 2), score_.batch);
  }

  Scores(const AttentionProblem& problem, const ScoreGradients& gradients) : Scores(problem) {
    if (!score_.is_given()) return;
    gradients_ = gradients;
    if (gradients.dbias.defined()) dbias_ = contiguous_as(gradients.dbias, kTypeOf<T>);
    // An element of a small table may get millions of shares.
    const int64_t small = problem.all_heads() * (problem.q.size(2) + problem.k.size(2));
    for (const Tensor& sums : gradients.dtables)
      sums_.push_back(sums.defined() && sums.numel() <= small ? contiguous_as(sums, DType::f64)
                                                              : sums);
    derived_ = score_.formula;
    Code& code = derived_.code;
    inputs_ = learning_loads(code, score_.tables_learn);
    for (const Variable which : {Variable::bias, Variable::score}) {
      inputs_.push_back(
          code.add({Instruction::kVariable, ValueKind::floating, static_cast<int>(which)}));
    }
    slopes_ = add_derivatives(code, formula().result(), inputs_);
  }

  const Formula& formula() const { return score_.formula; }
  const Formula& with_derivatives() const { return derived_; }

  /// Scaled products become scores. The interpreter has the `formula`.
  void apply(Interpreter& interpreter, const VisiblePairs& pairs, Matrix<T>& products) const {
    in_batches(interpreter, pairs, products, [&](const Batch& batch) {
      const double* scores = interpreter.reals(formula().result());
      for (size_t n = 0; n < batch.columns.size(); ++n)
        products(pairs.row, batch.columns[n]) = static_cast<T>(scores[n]);
    });
  }

  /// The gradients of scores become those of the scaled products. The interpreter has the formula
  /// `with_derivatives`.
  void pass_back(Interpreter& interpreter, const VisiblePairs& pairs, const Matrix<T>& products,
                 Matrix<T>& ds, TableShares& shares) const {
    in_batches(interpreter, pairs, products, [&](const Batch& batch) {
      const auto pass_to = [&](size_t input, auto receive) {
        const double* slopes = interpreter.reals(slopes_[input]);
        for (size_t n = 0; n < batch.columns.size(); ++n)
          receive(n, ds(pairs.row, batch.columns[n]) * slopes[n]);
      };
      const size_t loads = inputs_.size() - 2;
      for (size_t input = 0; input < loads; ++input) {
        const Instruction& load = derived_.code[inputs_[input]];
        const int64_t* offsets = interpreter.integers(load.operands[0]);
        pass_to(input, [&](size_t n, double value) {
          if (n == 0 || offsets[n] != offsets[n - 1]) shares.push_back({load.which, offsets[n], 0});
          shares.back().value += value;
        });
      }
      if (T* const dbias = dbias_.defined() ? dbias_.data<T>() : nullptr) {
        pass_to(loads, [&](size_t n, double value) {
          if (batch.bias_offsets[n] >= 0) dbias[batch.bias_offsets[n]] += static_cast<T>(value);
        });
      }
      pass_to(loads + 1, [&](size_t n, double value) {
        ds(pairs.row, batch.columns[n]) = static_cast<T>(value);
      });
    });
  }

  void add(const TableShares& shares) const {
    for (const auto& [table, offset, value] : shares) {
      const Tensor& sums = sums_[table];
      with_float_type(sums.dtype(), [&, at = offset, share = value]<class Sum>(Sum) {
        sums.data<Sum>()[at] += static_cast<Sum>(share);
      });
    }
  }

  bool heads_share_gradients() const {
    return std::ranges::any_of(sums_, &Tensor::defined) ||
           (dbias_.defined() && score_.bias_is_shared());
  }

  void write_back() const {
    const auto narrow = [](const Tensor& target, const Tensor& sums) {
      if (sums.defined() && sums.dtype() != target.dtype()) copy_into(target, sums);
    };
    narrow(gradients_.dbias, dbias_);
    for (size_t n = 0; n < sums_.size(); ++n) narrow(gradients_.dtables[n], sums_[n]);
  }

 private:
  /// As many pairs as the interpreter takes.
  struct Batch {
    std::span<const int64_t> columns;
    const int64_t* bias_offsets;
  };

  /// Runs the interpreter on each, and then calls `visit(batch)`.
  template <class Visit>
  void in_batches(Interpreter& interpreter, const VisiblePairs& pairs, const Matrix<T>& products,
                  Visit visit) const {
    constexpr size_t kMost = Interpreter::kMostKeys;
    const int64_t heads = problem_.q.size(1);
    const T* bias = bias_.defined() ? bias_.data<T>() : nullptr;
    std::array<double, kMost> scores;
    std::array<double, kMost> biases{};
    std::array<int64_t, kMost> offsets;
    for (size_t first = 0; first < pairs.keys.size(); first += kMost) {
      const size_t count = std::min(kMost, pairs.keys.size() - first);
      const auto keys = std::span(pairs.keys).subspan(first, count);
      const auto columns = std::span(pairs.columns).subspan(first, count);
      if (bias != nullptr) find_in_bias(pairs, keys, offsets.data());
      for (size_t n = 0; n < count; ++n) {
        scores[n] = products(pairs.row, columns[n]);
        if (bias != nullptr) biases[n] = offsets[n] < 0 ? 0 : bias[offsets[n]];
      }
      interpreter.run({pairs.head / heads, pairs.head % heads, pairs.query, keys, scores.data(),
                       biases.data()});
      visit(Batch{columns, offsets.data()});
    }
  }

  /// Each pair's offset among the bias's values, or -1 if it is not stored.
  void find_in_bias(const VisiblePairs& pairs, std::span<const int64_t> keys,
                    int64_t* offsets) const {
    const int64_t batch = bias_batch_(pairs.head);
    if (!score_.bias.is_sparse()) {
      const int64_t start = (batch * bias_.size(-2) + pairs.query) * bias_.size(-1);
      for (const int64_t key : keys) *offsets++ = start + key;
      return;
    }
    const auto& layout = impl_of(bias_layout_);
    const int64_t size = layout.block_size;
    int64_t first_key = -size;
    int64_t position = -1;
    for (const int64_t key : keys) {
      if (key >= first_key + size) {
        first_key = key / size * size;
        position = layout.find({batch, pairs.query / size, key / size});
      }
      *offsets++ =
          position < 0 ? -1 : (position * size + pairs.query % size) * size + key - first_key;
    }
  }

  const AttentionProblem& problem_;
  const ScoreFunction& score_ = problem_.score;
  Layout bias_layout_ = score_.bias.sparse().layout();
  BatchMap bias_batch_;
  Tensor bias_;

  ScoreGradients gradients_;
  Tensor dbias_;
  std::vector<Tensor> sums_;
  Formula derived_;
  /// The loads that learn, the bias and the score; and the derivative by each.
  std::vector<int> inputs_;
  std::vector<int> slopes_;
};

}  // namespace blksprs::cpu

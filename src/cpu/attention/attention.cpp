// With S = f(scale Q Kᵀ) the scores, C the slope of f, P the softmax and L the log-sum-exp of each
// query's visible scores and its sink, and D the dropout factors:
//   O = (P ∘ D) V
//   dV = (P ∘ D)ᵀ dO          dP = (dO Vᵀ) ∘ D          dS = P ∘ (dP - rowsum(P ∘ dP) + dL)
//   dQ = scale (dS ∘ C) K     dK = scale (dS ∘ C)ᵀ Q
// Without a softmax, P = S and dS = dP.
//
// Tiling: a strip of 64 queries at a time, against the keys that any of them sees, gathered into
// one matrix. It asks the pattern itself for each query's keys, and backward computes P afresh.
// Strips add to dK and dV in order, so that the number of threads changes no bit. A hidden
// pair's 0 × NaN would spread through a product, so one that is not finite is done again by pairs.
#include "core/kernels/attention/attention.hpp"

#include "core/pattern/mask_function.hpp"
#include "core/pattern/pattern_node.hpp"
#include "cpu/arrays.hpp"
#include "cpu/attention/packing.hpp"
#include "cpu/attention/pages.hpp"
#include "cpu/attention/scores.hpp"
#include "cpu/convert.hpp"
#include "cpu/expr/summary.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

constexpr int64_t kStripHeight = 64;
/// About how many elements of dK and dV a thread works out before they are added up.
constexpr int64_t kMostHeld = 4 << 20;

/// A [batch, heads, length, size] tensor as type T with adjacent columns.
template <class T>
class Heads {
 public:
  enum Use { kRead, kWrite };

  Heads(const Tensor& x, Use use) : original_(x), tensor_(x) {
    direct_ = x.dtype() == kTypeOf<T> && x.strides()[3] == 1 && x.strides()[2] >= x.size(3);
    if (direct_) return;
    tensor_ = use == kRead ? copy_of(x, kTypeOf<T>) : allocate(x.shape(), kTypeOf<T>, x.device());
  }

  /// The matrix of head number `head`, counted over the batch.
  MatrixMap<T> operator[](int64_t head) const {
    const Shape& shape = tensor_.shape();
    const Shape& strides = tensor_.strides();
    T* data = tensor_.data<T>() + head / shape[1] * strides[0] + head % shape[1] * strides[1];
    return {data, shape[2], shape[3], Eigen::OuterStride<>(strides[2])};
  }

  void write_back() const {
    if (!direct_) copy_into(original_, tensor_);
  }

 private:
  Tensor original_;
  Tensor tensor_;
  bool direct_;
};

/// Some queries of one head, and the keys that any of them sees.
template <class T>
class Strip {
 public:
  Strip(const AttentionProblem& problem, int64_t head, int64_t first)
      : problem_(problem), head_(head), first_(first) {
    const PatternNode& pattern = node_of(problem.pattern);
    for (int64_t query = first; query < std::min(first + kStripHeight, pattern.queries); ++query) {
      visible_.push_back(visible_keys(pattern, problem.pattern_batch(head), query));
      if (problem.paging.defined()) visible_.back() = pages().present_among(visible_.back());
      keys_ = united(keys_, visible_.back());
    }
  }

  /// The strip's rows of a matrix with a row for each query.
  auto queries_of(MatrixMap<T> matrix) const {
    return MatrixMap<T>(matrix.data() + first_ * matrix.outerStride(), std::ssize(visible_),
                        matrix.cols(), Eigen::OuterStride<>(matrix.outerStride()));
  }

  /// The strip's rows of the problem's k or v.
  Matrix<T> gather_keys(const Tensor& x) const {
    Matrix<T> rows(total_length(keys_), x.size(3));
    const Shape& strides = x.strides();
    const int64_t head = head_ / problem_.group();
    Run row{x.data<void>(), x.dtype(), 0, strides[3], rows.cols()};
    const int64_t first = head / x.size(1) * strides[0] + head % x.size(1) * strides[1];
    const SequencePages own = pages();
    for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
      for (int64_t n = 0; n < count; ++n) {
        row.offset = first + own.row_of(key + n) * strides[2];
        if (const T* direct = row.direct<T>()) {
          std::copy_n(direct, row.count, &rows(column + n, 0));
        } else {
          row.read(&rows(column + n, 0));
        }
      }
    });
    return rows;
  }

  /// The adjoint of `gather_keys`.
  void add_to_keys(const Matrix<T>& rows, MatrixMap<T> matrix) const {
    for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
      matrix.middleRows(key, count) += rows.middleRows(column, count);
    });
  }

  /// From the strip's queries and gathered keys.
  Matrix<T> scaled_products(const MatrixMap<T>& q, const Matrix<T>& k) const {
    return (q * k.transpose()) * static_cast<T>(problem_.scale);
  }

  /// Calls `visit(pairs)` for each query.
  template <class Visit>
  void for_each_query(Visit visit) const {
    VisiblePairs pairs{head_};
    for (pairs.row = 0; pairs.row < std::ssize(visible_); ++pairs.row) {
      pairs.query = first_ + pairs.row;
      pairs.keys.clear();
      pairs.columns.clear();
      for_each_part(visible_[pairs.row], [&](int64_t column, Interval keys) {
        for (int64_t key = keys.begin; key < keys.end; ++key) {
          pairs.keys.push_back(key);
          pairs.columns.push_back(column++);
        }
      });
      visit(pairs);
    }
  }

  /// P, from the scaled products. Also writes each query's log-sum-exp, and its sink's weight.
  Matrix<T> weights(Matrix<T> p, const Scores<T>& scores, T* log_sum_exp, T* sink_weights) const {
    const ScoreFunction& score = problem_.score;
    if (score.is_given()) {
      Interpreter interpreter(scores.formula());
      for_each_query([&](const VisiblePairs& pairs) { scores.apply(interpreter, pairs, p); });
    }
    fill_hidden(p, score.softmax ? -kInfinity<T> : 0);
    if (!score.softmax) std::fill_n(log_sum_exp, p.rows(), 0);
    Row<T> all(score.sinks.defined() ? p.cols() + 1 : 0);
    for (int64_t row = 0; score.softmax && row < p.rows(); ++row) {
      RowMap<T> own(p.data() + row * p.cols(), p.cols());
      if (score.sinks.defined()) {
        all.head(p.cols()) = own;
        all[p.cols()] = score.sinks.data<T>()[head_];
        log_sum_exp[row] = softmax_in_place(RowMap<T>(all.data(), all.size()));
        own = all.head(p.cols());
        sink_weights[row] = all[p.cols()];
      } else {
        log_sum_exp[row] = p.cols() == 0 ? -kInfinity<T> : softmax_in_place(own);
      }
    }
    return p;
  }

  /// pairs × keys, over the visible pairs alone.
  Matrix<T> sum_over_keys(const Matrix<T>& pairs, const Matrix<T>& keys) const {
    return repaired(pairs * keys, [&](Matrix<T>& sums, int64_t row, int64_t column) {
      sums.row(row) += pairs(row, column) * keys.row(column);
    });
  }

  /// pairsᵀ × queries, likewise.
  Matrix<T> sum_over_queries(const Matrix<T>& pairs, const MatrixMap<T>& queries) const {
    return repaired(pairs.transpose() * queries, [&](Matrix<T>& sums, int64_t row, int64_t column) {
      sums.row(column) += pairs(row, column) * queries.row(row);
    });
  }

  /// Sets the entries of the pairs that are not visible.
  void fill_hidden(Matrix<T>& matrix, T value) const {
    for (int64_t row = 0; row < matrix.rows(); ++row) {
      int64_t next = 0;
      for_each_part(visible_[row], [&](int64_t column, Interval keys) {
        matrix.row(row).segment(next, column - next).fill(value);
        next = column + keys.end - keys.begin;
      });
      matrix.row(row).tail(matrix.cols() - next).fill(value);
    }
  }

  /// D.
  Matrix<T> dropout_factors() const {
    const DropoutRule& rule = problem_.dropout;
    const WeightDropout dropout(rule, problem_.q.size(2), problem_.key_count());
    Matrix<T> factors(visible_.size(), total_length(keys_));
    for (int64_t query = first_; query < first_ + factors.rows(); ++query) {
      for_each_key_run([&](int64_t column, int64_t first_key, int64_t count) {
        uint32_t word = 0;
        for (int64_t key = first_key; key < first_key + count; ++key, ++column) {
          if (key == first_key || key % 16 == 0)
            word = dropout.word(rule.random, head_, query, key);
          const bool kept = (word >> WeightDropout::bit(query, key) & 1) != 0;
          factors(query - first_, column) = static_cast<T>(kept ? rule.scale : 0);
        }
      });
    }
    return factors;
  }

 private:
  SequencePages pages() const {
    return {problem_.paging, head_ / problem_.q.size(1), problem_.k.size(2)};
  }

  /// Where a product is not finite, takes the sum of `add(sums, row, column)` over the visible
  /// pairs in its place. The other entries keep every bit.
  template <class Add>
  Matrix<T> repaired(Matrix<T> product, Add add) const {
    // Unlike `allFinite`, this vectorises. A sum that overflows only costs time.
    if (std::isfinite(product.sum())) return product;
    Matrix<T> sums = Matrix<T>::Zero(product.rows(), product.cols());
    for (int64_t row = 0; row < std::ssize(visible_); ++row) {
      for_each_part(visible_[row], [&](int64_t column, Interval keys) {
        for (int64_t n = 0; n < keys.end - keys.begin; ++n) add(sums, row, column + n);
      });
    }
    return product.array().isFinite().select(product, sums);
  }

  /// Calls `visit(first column, first key, count)`.
  template <class Visit>
  void for_each_key_run(Visit visit) const {
    int64_t column = 0;
    for (const Interval& run : keys_) {
      visit(column, run.begin, run.end - run.begin);
      column += run.end - run.begin;
    }
  }

  /// Calls `visit(first column, keys)` for each interval of a subset of the strip's keys.
  template <class Visit>
  void for_each_part(const Intervals& subset, Visit visit) const {
    auto part = subset.begin();
    for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
      for (; part != subset.end() && part->begin < key + count; ++part)
        visit(column + part->begin - key, *part);
    });
  }

  const AttentionProblem& problem_;
  int64_t head_;
  int64_t first_;
  std::vector<Intervals> visible_;
  Intervals keys_;
};

template <class T>
Tensor forward_as(const AttentionProblem& problem, const Tensor& result) {
  const Heads<T> q(problem.q, Heads<T>::kRead);
  const Heads<T> out(result, Heads<T>::kWrite);
  const Rows<T> log_sum_exp(leading(result.shape(), 1));
  const Scores<T> scores(problem);
  const int64_t strips = ceil_div(result.size(2), kStripHeight);
  const int64_t cost =
      (std::min(result.size(2), kStripHeight) * 4 + problem.k.size(3)) * problem.key_count();

  parallel_for(result.size(0) * result.size(1) * strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / strips;
      const int64_t first = task % strips * kStripHeight;
      const Strip<T> strip(problem, head, first);
      std::array<T, kStripHeight> sink_weights;
      Matrix<T> p = strip.weights(
          strip.scaled_products(strip.queries_of(q[head]), strip.gather_keys(problem.k)), scores,
          &log_sum_exp[head][first], sink_weights.data());
      if (problem.dropout.active()) p.array() *= strip.dropout_factors().array();
      strip.queries_of(out[head]) = strip.sum_over_keys(p, strip.gather_keys(problem.v));
    }
  });
  out.write_back();
  return log_sum_exp.as(kTypeOf<T>);
}

/// What a strip adds to dK and dV, with a row for each of its keys, and to the tables' gradients.
template <class T>
struct KeyGradients {
  Matrix<T> dk;
  Matrix<T> dv;
  TableShares shares;
  Strip<T> strip;
};

template <class T>
void backward_as(const AttentionProblem& problem, const AttentionOutputs& results,
                 const AttentionOutputs& incoming, const AttentionGradients& gradients,
                 const ScoreGradients& score_gradients) {
  const Heads<T> q(problem.q, Heads<T>::kRead);
  const Heads<T> dout(incoming.out, Heads<T>::kRead);
  const Heads<T> dq(gradients.dq, Heads<T>::kWrite);
  const Heads<T> dk(gradients.dk, Heads<T>::kWrite);
  const Heads<T> dv(gradients.dv, Heads<T>::kWrite);
  const Scores<T> scores(problem, score_gradients);
  const T* dlog_sum_exp = incoming.log_sum_exp.defined() ? incoming.log_sum_exp.data<T>() : nullptr;
  const int64_t group = problem.group();
  const int64_t length = problem.q.size(2);
  const ScoreFunction& score = problem.score;
  T* const dsinks = score_gradients.dsinks.defined() ? score_gradients.dsinks.data<T>() : nullptr;
  std::optional<Heads<T>> out;
  if (problem.has_other_keys) out.emplace(results.out, Heads<T>::kRead);

  // Also writes the gradients that belong to the strip's queries.
  const auto differentiate = [&](int64_t head, int64_t first) {
    Strip<T> strip(problem, head, first);
    const MatrixMap<T> queries = strip.queries_of(q[head]);
    const MatrixMap<T> douts = strip.queries_of(dout[head]);
    const Matrix<T> keys = strip.gather_keys(problem.k);
    Matrix<T> p = strip.scaled_products(queries, keys);
    const Matrix<T> products = score.is_given() ? p : Matrix<T>();
    std::array<T, kStripHeight> log_sum_exp;
    std::array<T, kStripHeight> sink_weights;
    p = strip.weights(std::move(p), scores, log_sum_exp.data(), sink_weights.data());
    const Matrix<T> factors = problem.dropout.active() ? strip.dropout_factors() : Matrix<T>();

    Matrix<T> ds = douts * strip.gather_keys(problem.v).transpose();
    if (problem.dropout.active()) ds.array() *= factors.array();
    strip.fill_hidden(ds, 0);
    for (int64_t row = 0; score.softmax && row < ds.rows(); ++row) {
      T shift = ds.row(row).dot(p.row(row));
      if (out) {
        const T whole = results.log_sum_exp.data<T>()[head * length + first + row];
        const T own = log_sum_exp.at(row);
        const T share = own == -kInfinity<T> ? 0 : std::exp(own - whole);
        p.row(row) *= share;
        if (dsinks != nullptr) sink_weights.at(row) *= share;
        shift = douts.row(row).dot((*out)[head].row(first + row));
      }
      if (dlog_sum_exp != nullptr) shift -= dlog_sum_exp[head * length + first + row];
      ds.row(row) = p.row(row).array() * (ds.row(row).array() - shift);
      if (dsinks != nullptr) dsinks[head * length + first + row] = -sink_weights.at(row) * shift;
    }
    TableShares shares;
    if (score.is_given()) {
      Interpreter interpreter(scores.with_derivatives());
      strip.for_each_query([&](const VisiblePairs& pairs) {
        scores.pass_back(interpreter, pairs, products, ds, shares);
      });
    }
    ds *= static_cast<T>(problem.scale);
    if (problem.dropout.active()) p.array() *= factors.array();
    strip.queries_of(dq[head]) = strip.sum_over_keys(ds, keys);
    return KeyGradients<T>{strip.sum_over_queries(ds, queries), strip.sum_over_queries(p, douts),
                           std::move(shares), std::move(strip)};
  };

  const int64_t strips = ceil_div(length, kStripHeight);
  const int64_t strip_cost = std::min(length, kStripHeight) * problem.k.size(2) * 8;
  const auto add_head = [&](int64_t head) {
    const int64_t threads = available_threads();
    if (head % group == 0) {
      dk[head / group].setZero();
      dv[head / group].setZero();
    }
    int64_t at_once = threads;
    for (int64_t first = 0; first < strips;) {
      std::vector<std::optional<KeyGradients<T>>> found(std::min(at_once, strips - first));
      parallel_for(std::ssize(found), strip_cost, [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n)
          found[n].emplace(differentiate(head, (first + n) * kStripHeight));
      });
      int64_t largest = 1;
      for (const auto& part : found) {
        part->strip.add_to_keys(part->dk, dk[head / group]);
        part->strip.add_to_keys(part->dv, dv[head / group]);
        scores.add(part->shares);
        largest = std::max<int64_t>(
            largest, part->dk.size() + part->dv.size() + 4 * std::ssize(part->shares));
      }
      first += std::ssize(found);
      // Where cores are busy, each meeting of the threads waits for a time slice. So they meet as
      // seldom as memory allows.
      if (threads > 1)
        at_once = threads * std::clamp<int64_t>(kMostHeld / largest, 1, 4 * at_once / threads);
    }
  };

  // Heads that add to the same gradient run one after the other. So do all heads where that leaves
  // more to share, since the threads then take each head's strips.
  const bool few_heads =
      problem.all_heads() / group < std::min<int64_t>(available_threads(), strips);
  const int64_t together =
      scores.heads_share_gradients() || few_heads ? problem.all_heads() : group;
  parallel_for(problem.all_heads() / together, together * strips * strip_cost,
               [&](int64_t begin, int64_t end) {
                 for (int64_t head = begin * together; head < end * together; ++head)
                   add_head(head);
               });
  for (const Heads<T>* written : {&dq, &dk, &dv}) written->write_back();
  scores.write_back();
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    return with_float_type(out.dtype(), [&]<class T>(T) { return forward_as<T>(problem, out); });
  }

  void backward(const AttentionProblem& problem, const AttentionOutputs& results,
                const AttentionOutputs& incoming, const AttentionGradients& gradients,
                const ScoreGradients& score_gradients) const override {
    with_float_type(problem.q.dtype(), [&]<class T>(T) {
      backward_as<T>(problem, results, incoming, gradients, score_gradients);
    });
  }

  bool reads_pages(const AttentionProblem&) const override { return true; }
  void write_pages(const Paging& paging, const std::array<Tensor, 2>& pools,
                   const std::array<Tensor, 2>& tokens) const override {
    for (const int n : {0, 1}) write_tokens(paging, pools[n], tokens[n]);
  }

  PackedMask pack(const Tensor& flags) const override { return packed(flags); }
  Tensor summarise(const Tensor& table) const override { return summary_of(table); }
  void check_every_pair(const MaskFunction& mask) const override { mask.check_on_host(); }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// With S = cap(scale Q Kᵀ) + terms, P its softmax and L its log-sum-exp over each query's visible
// keys, C the slope of the cap, and D the dropout factors:
//   O = (P ∘ D) V
//   dV = (P ∘ D)ᵀ dO          dP = (dO Vᵀ) ∘ D          dS = P ∘ (dP - rowsum(P ∘ dP) + dL)
//   dQ = scale (dS ∘ C) K     dK = scale (dS ∘ C)ᵀ Q    dterms = dS
//
// Tiling: a strip of 64 queries at a time, against the keys that any of them sees, gathered into
// one matrix. It asks the pattern itself for each query's keys, and backward computes P afresh.
// Strips add to dK and dV in order, so that the number of threads changes no bit. A hidden
// pair's 0 × NaN would spread through a product, so one that is not finite is done again by pairs.
#include "core/kernels/attention/attention.hpp"

#include "core/pattern/pattern_node.hpp"
#include "cpu/arrays.hpp"
#include "cpu/attention/score_terms.hpp"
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
      keys_ = united(keys_, visible_.back());
    }
  }

  /// The strip's rows of a matrix with a row for each query.
  auto queries_of(MatrixMap<T> matrix) const {
    return MatrixMap<T>(matrix.data() + first_ * matrix.outerStride(), std::ssize(visible_),
                        matrix.cols(), Eigen::OuterStride<>(matrix.outerStride()));
  }

  /// The strip's rows of a matrix with a row for each key.
  Matrix<T> gather_keys(const MatrixMap<T>& matrix) const {
    Matrix<T> rows(total_length(keys_), matrix.cols());
    for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
      rows.middleRows(column, count) = matrix.middleRows(key, count);
    });
    return rows;
  }

  /// The adjoint of `gather_keys`.
  void add_to_keys(const Matrix<T>& rows, MatrixMap<T> matrix) const {
    for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
      matrix.middleRows(key, count) += rows.middleRows(column, count);
    });
  }

  /// The scores before the terms, from the strip's queries and gathered keys.
  Matrix<T> capped_products(const MatrixMap<T>& q, const Matrix<T>& k) const {
    Matrix<T> products = (q * k.transpose()) * static_cast<T>(problem_.scale);
    if (const auto cap = static_cast<T>(problem_.terms.cap); cap > 0) {
      for (T& x : std::span(products.data(), products.size())) x = cap * std::tanh(x / cap);
    }
    return products;
  }

  /// Calls `visit(pairs, their first entry)` for each run of visible pairs.
  template <class Visit>
  void for_each_visible(Matrix<T>& matrix, Visit visit) const {
    for (int64_t row = 0; row < matrix.rows(); ++row) {
      for_each_part(visible_[row], [&](int64_t column, Interval keys) {
        visit(PairRun{head_, first_ + row, keys}, &matrix(row, column));
      });
    }
  }

  /// P, from the capped products. Also writes each query's log-sum-exp.
  Matrix<T> weights(Matrix<T> p, const AddedTerms<T>& terms, T* log_sum_exp) const {
    if (problem_.terms.any())
      for_each_visible(p, [&](const PairRun& run, T* scores) { terms.add(run, scores); });
    fill_hidden(p, -kInfinity<T>);
    for (int64_t row = 0; row < p.rows(); ++row) {
      log_sum_exp[row] =
          p.cols() == 0 ? -kInfinity<T> : softmax_in_place(RowMap<T>(&p(row, 0), p.cols()));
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
    const int64_t queries = problem_.q.size(2);
    const int64_t keys = key_count();
    Matrix<T> factors(visible_.size(), total_length(keys_));
    for (int64_t query = first_; query < first_ + factors.rows(); ++query) {
      for_each_key_run([&](int64_t column, int64_t first_key, int64_t count) {
        for (int64_t key = first_key; key < first_key + count; ++key, ++column) {
          const RandomWords words =
              rule.random(WeightDraw::position(head_, queries, keys, query, key));
          const bool kept = words[WeightDraw::word(query, key)] >= rule.threshold;
          factors(query - first_, column) = static_cast<T>(kept ? rule.scale : 0);
        }
      });
    }
    return factors;
  }

 private:
  int64_t key_count() const { return problem_.k.shape()[2]; }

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
  const Heads<T> k(problem.k, Heads<T>::kRead);
  const Heads<T> v(problem.v, Heads<T>::kRead);
  const Heads<T> out(result, Heads<T>::kWrite);
  const Rows<T> log_sum_exp(leading(result.shape(), 1));
  const AddedTerms<T> terms(problem);
  const int64_t group = problem.group();
  const int64_t strips = ceil_div(result.size(2), kStripHeight);
  const int64_t cost = std::min(result.size(2), kStripHeight) * problem.k.size(2) * 4;

  parallel_for(result.size(0) * result.size(1) * strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / strips;
      const int64_t first = task % strips * kStripHeight;
      const Strip<T> strip(problem, head, first);
      Matrix<T> p = strip.weights(
          strip.capped_products(strip.queries_of(q[head]), strip.gather_keys(k[head / group])),
          terms, &log_sum_exp[head][first]);
      if (problem.dropout.active()) p.array() *= strip.dropout_factors().array();
      strip.queries_of(out[head]) = strip.sum_over_keys(p, strip.gather_keys(v[head / group]));
    }
  });
  out.write_back();
  return log_sum_exp.as(kTypeOf<T>);
}

/// What a strip adds to dK and dV, with a row for each of its keys.
template <class T>
struct KeyGradients {
  Matrix<T> dk;
  Matrix<T> dv;
  Strip<T> strip;
};

template <class T>
void backward_as(const AttentionProblem& problem, const AttentionOutputs& incoming,
                 const AttentionGradients& gradients, const TermGradients& term_gradients) {
  const Heads<T> q(problem.q, Heads<T>::kRead);
  const Heads<T> k(problem.k, Heads<T>::kRead);
  const Heads<T> v(problem.v, Heads<T>::kRead);
  const Heads<T> dout(incoming.out, Heads<T>::kRead);
  const Heads<T> dq(gradients.dq, Heads<T>::kWrite);
  const Heads<T> dk(gradients.dk, Heads<T>::kWrite);
  const Heads<T> dv(gradients.dv, Heads<T>::kWrite);
  const AddedTerms<T> terms(problem, term_gradients);
  const T* dlog_sum_exp = incoming.log_sum_exp.defined() ? incoming.log_sum_exp.data<T>() : nullptr;
  const int64_t group = problem.group();
  const int64_t length = problem.q.size(2);
  const auto cap = static_cast<T>(problem.terms.cap);

  // Also writes the gradients that belong to the strip's queries.
  const auto differentiate = [&](int64_t head, int64_t first) {
    Strip<T> strip(problem, head, first);
    const MatrixMap<T> queries = strip.queries_of(q[head]);
    const MatrixMap<T> douts = strip.queries_of(dout[head]);
    const Matrix<T> keys = strip.gather_keys(k[head / group]);
    Matrix<T> p = strip.capped_products(queries, keys);
    const Matrix<T> slopes = cap > 0 ? Matrix<T>(1 - (p.array() / cap).square()) : Matrix<T>();
    std::array<T, kStripHeight> log_sum_exp;
    p = strip.weights(std::move(p), terms, log_sum_exp.data());
    const Matrix<T> factors = problem.dropout.active() ? strip.dropout_factors() : Matrix<T>();

    Matrix<T> ds = douts * strip.gather_keys(v[head / group]).transpose();
    if (problem.dropout.active()) ds.array() *= factors.array();
    strip.fill_hidden(ds, 0);
    for (int64_t row = 0; row < ds.rows(); ++row) {
      T shift = ds.row(row).dot(p.row(row));
      if (dlog_sum_exp != nullptr) shift -= dlog_sum_exp[head * length + first + row];
      ds.row(row) = p.row(row).array() * (ds.row(row).array() - shift);
    }
    if (term_gradients.any())
      strip.for_each_visible(ds, [&](const PairRun& run, T* of) { terms.add_gradients(run, of); });
    if (cap > 0) ds.array() *= slopes.array();
    ds *= static_cast<T>(problem.scale);
    if (problem.dropout.active()) p.array() *= factors.array();
    strip.queries_of(dq[head]) = strip.sum_over_keys(ds, keys);
    return KeyGradients<T>{strip.sum_over_queries(ds, queries), strip.sum_over_queries(p, douts),
                           std::move(strip)};
  };

  const int64_t strips = ceil_div(length, kStripHeight);
  const int64_t strip_cost = std::min(length, kStripHeight) * problem.k.size(2) * 8;
  const bool strips_share_bias =
      term_gradients.dbias.defined() && problem.bias_serves_all_queries();
  const auto add_head = [&](int64_t head) {
    const int64_t threads = strips_share_bias ? 1 : available_threads();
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
        largest = std::max<int64_t>(largest, part->dk.size() + part->dv.size());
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
  const bool shares_bias = term_gradients.dbias.defined() && problem.bias_is_shared();
  const bool few_heads =
      problem.all_heads() / group < std::min<int64_t>(available_threads(), strips);
  const int64_t together = shares_bias || few_heads ? problem.all_heads() : group;
  parallel_for(problem.all_heads() / together, together * strips * strip_cost,
               [&](int64_t begin, int64_t end) {
                 for (int64_t head = begin * together; head < end * together; ++head)
                   add_head(head);
               });
  for (const Heads<T>* written : {&dq, &dk, &dv}) written->write_back();
  terms.write_back();
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    return with_float_type(out.dtype(), [&]<class T>(T) { return forward_as<T>(problem, out); });
  }

  void backward(const AttentionProblem& problem, const AttentionOutputs& /*results*/,
                const AttentionOutputs& incoming, const AttentionGradients& gradients,
                const TermGradients& term_gradients) const override {
    with_float_type(problem.q.dtype(), [&]<class T>(T) {
      backward_as<T>(problem, incoming, gradients, term_gradients);
    });
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// With P the softmax of scale Q Kᵀ over each query's visible keys, and D the dropout factors:
//   O = (P ∘ D) V
//   dV = (P ∘ D)ᵀ dO      dP = (dO Vᵀ) ∘ D      dS = P ∘ (dP - rowsum(P ∘ dP))
//   dQ = scale dS K       dK = scale dSᵀ Q
//
// Tiling: a strip of 64 queries at a time, against the keys that any of them sees, gathered into
// one matrix. It asks the pattern itself for each query's keys, and backward computes P afresh.
#include "core/kernels/attention.hpp"

#include "core/pattern_node.hpp"
#include "cpu/arrays.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

constexpr int64_t kStripHeight = 64;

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

  /// P, from the strip's queries and gathered keys. Also writes each query's log-sum-exp.
  Matrix<T> weights(const MatrixMap<T>& q, const Matrix<T>& k, T* log_sum_exp) const {
    Matrix<T> p = (q * k.transpose()) * static_cast<T>(problem_.scale);
    fill_hidden(p, -kInfinity<T>);
    for (int64_t row = 0; row < p.rows(); ++row) {
      log_sum_exp[row] =
          p.cols() == 0 ? -kInfinity<T> : softmax_in_place(RowMap<T>(&p(row, 0), p.cols()));
    }
    return p;
  }

  /// Sets the entries of the pairs that are not visible.
  void fill_hidden(Matrix<T>& matrix, T value) const {
    for (int64_t row = 0; row < matrix.rows(); ++row) {
      const Intervals hidden = intersected(complemented(visible_[row], key_count()), keys_);
      auto gap = hidden.begin();
      for_each_key_run([&](int64_t column, int64_t key, int64_t count) {
        for (; gap != hidden.end() && gap->begin < key + count; ++gap) {
          matrix.row(row).segment(column + gap->begin - key, gap->end - gap->begin).fill(value);
        }
      });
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

  /// Calls `visit(first column, first key, count)`.
  template <class Visit>
  void for_each_key_run(Visit visit) const {
    int64_t column = 0;
    for (const Interval& run : keys_) {
      visit(column, run.begin, run.end - run.begin);
      column += run.end - run.begin;
    }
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
  const int64_t strips = ceil_div(result.size(2), kStripHeight);
  const int64_t cost = std::min(result.size(2), kStripHeight) * problem.k.size(2) * 4;

  parallel_for(result.size(0) * result.size(1) * strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / strips;
      const int64_t first = task % strips * kStripHeight;
      const Strip<T> strip(problem, head, first);
      Matrix<T> p = strip.weights(strip.queries_of(q[head]), strip.gather_keys(k[head]),
                                  &log_sum_exp[head][first]);
      if (problem.dropout.active()) p.array() *= strip.dropout_factors().array();
      strip.queries_of(out[head]).noalias() = p * strip.gather_keys(v[head]);
    }
  });
  out.write_back();
  return log_sum_exp.as(kTypeOf<T>);
}

template <class T>
void backward_as(const AttentionProblem& problem, const Tensor& gradient,
                 const AttentionGradients& gradients) {
  const Heads<T> q(problem.q, Heads<T>::kRead);
  const Heads<T> k(problem.k, Heads<T>::kRead);
  const Heads<T> v(problem.v, Heads<T>::kRead);
  const Heads<T> dout(gradient, Heads<T>::kRead);
  const Heads<T> dq(gradients.dq, Heads<T>::kWrite);
  const Heads<T> dk(gradients.dk, Heads<T>::kWrite);
  const Heads<T> dv(gradients.dv, Heads<T>::kWrite);

  const auto add_strip = [&](int64_t head, int64_t first) {
    const Strip<T> strip(problem, head, first);
    const MatrixMap<T> queries = strip.queries_of(q[head]);
    const MatrixMap<T> incoming = strip.queries_of(dout[head]);
    const Matrix<T> keys = strip.gather_keys(k[head]);
    std::array<T, kStripHeight> log_sum_exp;
    Matrix<T> p = strip.weights(queries, keys, log_sum_exp.data());
    const Matrix<T> factors = problem.dropout.active() ? strip.dropout_factors() : Matrix<T>();

    Matrix<T> ds = incoming * strip.gather_keys(v[head]).transpose();
    if (problem.dropout.active()) ds.array() *= factors.array();
    for (int64_t row = 0; row < ds.rows(); ++row) {
      const T mean = ds.row(row).dot(p.row(row));
      ds.row(row) =
          p.row(row).array() * (ds.row(row).array() - mean) * static_cast<T>(problem.scale);
    }
    if (problem.dropout.active()) p.array() *= factors.array();
    strip.queries_of(dq[head]).noalias() = ds * keys;
    strip.add_to_keys(ds.transpose() * queries, dk[head]);
    strip.add_to_keys(p.transpose() * incoming, dv[head]);
  };

  const int64_t cost = gradient.size(2) * problem.k.size(2) * 8;
  parallel_for(gradient.size(0) * gradient.size(1), cost, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      dk[head].setZero();
      dv[head].setZero();
      for (int64_t first = 0; first < gradient.size(2); first += kStripHeight)
        add_strip(head, first);
    }
  });
  for (const Heads<T>* written : {&dq, &dk, &dv}) written->write_back();
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    return with_float_type(out.dtype(), [&]<class T>(T) { return forward_as<T>(problem, out); });
  }

  void backward(const AttentionProblem& problem, const Tensor& /*out*/,
                const Tensor& /*log_sum_exp*/, const Tensor& dout,
                const AttentionGradients& gradients) const override {
    with_float_type(dout.dtype(), [&]<class T>(T) { backward_as<T>(problem, dout, gradients); });
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cpu

// Attention for one query or key, one visible pair at a time, so that nothing hidden is touched.
// With s a pair's score, c its derivative by the scaled product, D its dropout factor, m the
// largest of a query's scores and its sink, and l = log Σ exp(s - m):
//   p = exp(s - m - l)       O = Σ p D v, with an online softmax           δ = dO·O - dL
//   ds = p (D dO·v - δ)      dq += scale c ds k      dk += scale c ds q      dv += p D dO
// Without a softmax, p = s and ds = D dO·v.
//
// Tensor cores multiply whole tiles, in which 0 × NaN spreads to rows that do not see the NaN, and
// their weights need a log-sum-exp of moderate size. The rows that they get wrong in either way
// come out not finite, and are done again here.
//
// Tiling: a warp takes the row, and its lanes hold every 32nd column.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/plan/visible_pairs.cuh"
#include "cuda/attention/scores/query_shares.cuh"
#include "cuda/attention/scores/running_total.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

/// A row of a head's matrix, up to `kSize` wide and spread over a warp.
template <class T, int kSize>
class WarpVector {
 public:
  using Scalar = ComputeType<T>;

  WarpVector() = default;
  __device__ WarpVector(const tile::GlobalMatrix<T>& matrix, int row) {
    for_each_col(matrix,
                 [&](int n, int col) { parts_[n] = convert<Scalar>(*matrix.at(row, col)); });
  }

  __device__ void store(const tile::GlobalMatrix<T>& matrix, int row) const {
    for_each_col(matrix, [&](int n, int col) { *matrix.at(row, col) = convert<T>(parts_[n]); });
  }

  /// This lane's entry among the `index`-th 32 columns.
  __device__ Scalar part(int index) const {
    Scalar found = 0;
    for (int n = 0; n < kParts; ++n) found = n == index ? parts_[n] : found;
    return found;
  }

  __device__ Scalar dot(const WarpVector& other) const {
    Scalar total = 0;
    for (int n = 0; n < kParts; ++n) total = ::fma(parts_[n], other.parts_[n], total);
    return reduce_lanes(total, Plus());
  }

  __device__ void scale(Scalar factor) {
    for (Scalar& part : parts_) part *= factor;
  }

  __device__ void add(Scalar factor, const WarpVector& other) {
    for (int n = 0; n < kParts; ++n) parts_[n] += factor * other.parts_[n];
  }

  __device__ bool is_finite() const {
    return all_are([](Scalar x) { return ::isfinite(x); });
  }
  /// Then no further term can change it.
  __device__ bool is_all_nan() const {
    return all_are([](Scalar x) { return x != x; });
  }

 private:
  static constexpr int kParts = kSize / kWarpSize;

  template <class F>
  __device__ static void for_each_col(const tile::GlobalMatrix<T>& matrix, F f) {
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      const int col = n * kWarpSize + tile::lane_index();
      if (col < matrix.cols) f(n, col);
    }
  }

  template <class Test>
  __device__ bool all_are(Test test) const {
    bool holds = true;
    for (const Scalar part : parts_) holds &= test(part);
    return __all_sync(kAllLanes, holds);
  }

  Scalar parts_[kParts] = {};
};

/// The rows of one head. Each `walk(visit, is_done)` is one of those in visible_pairs.cuh.
template <class T, int kSize, class Score>
class ExactRows {
 public:
  using Scalar = ComputeType<T>;
  using Vector = WarpVector<T, kSize>;

  __device__ ExactRows(const AttentionArguments<T>& args, const Score& score, uint32_t head)
      : args_(args), score_(score), head_(head) {}

  struct Attended : RunningTotal<Scalar> {
    /// Of the weighted values, not yet divided by the total.
    Vector sums;
  };
  /// `row_of(key)` says where a key lies in k and v, or hides it with -1.
  template <class Walk, class RowOf>
  __device__ Attended attend(int query, Walk walk, RowOf row_of) const {
    const Vector q(args_.in.q[head_], query);
    const auto keys = args_.in.keys_of(head_);
    const auto values = args_.in.values_of(head_);
    Attended row;
    if constexpr (!kSoftmax) row.add(0);  // so that the total is 1
    walk(
        [&](int key) {
          const int place = row_of(key);
          if (place < 0) return;
          const Vector v(values, place);
          const Scalar own = scored(q.dot({keys, place}), query, key).value;
          const auto [decay, weight] = kSoftmax ? row.add(own) : typename Attended::Step{1, own};
          row.sums.scale(decay);
          row.sums.add(weight * dropout_factor(query, key), v);
        },
        [&] { return row.total != row.total; });
    return row;
  }

  /// Writes a query's result and log-sum-exp, as those of head number `target`.
  template <class Walk>
  __device__ void write_result(int query, uint32_t target, Walk walk) const {
    Attended row = attend(query, walk, [](int key) { return key; });
    if (args_.sinks != nullptr) row.sums.scale(row.add(args_.sinks[head_]).decay);
    row.sums.scale(row.total == 0 ? 0 : 1 / row.total);
    row.sums.store(args_.out[target], query);
    if (tile::lane_index() == 0)
      args_.log_sum_exp[args_.index(target, query)] = row.largest + ::log(row.total);
  }

  /// Writes a query's note, for the gradients below.
  template <class Walk>
  __device__ QueryNote<Scalar> take_note(const GradientArguments<T>& grads, int query,
                                         Walk walk) const {
    const int64_t index = args_.index(head_, query);
    QueryNote<Scalar> note{args_.log_sum_exp[index], 0,
                           Vector(grads.dout[head_], query).dot({args_.out[head_], query})};
    const bool lacks_total = !args_.trusts(note.shift) && note.shift == note.shift;
    if ((lacks_total || !::isfinite(note.delta)) && !args_.has_other_keys) {
      const Vector q(args_.in.q[head_], query);
      const auto keys = args_.in.keys_of(head_);
      RunningTotal<Scalar> row;
      bool sees_key = false;
      walk(
          [&](int key) {
            sees_key = true;
            if (lacks_total) row.add(scored(q.dot({keys, key}), query, key).value);
          },
          [&] { return sees_key && !lacks_total; });
      if (!sees_key) note.delta = 0;  // O is a sum of nothing, whatever dO holds
      if (args_.sinks != nullptr) row.add(args_.sinks[head_]);
      if (lacks_total) note = {row.largest, ::log(row.total), note.delta};
    }
    if (grads.dlog_sum_exp != nullptr) note.delta -= grads.dlog_sum_exp[index];
    if (tile::lane_index() > 0) return note;
    grads.notes[index] = note;
    if (grads.dsinks != nullptr)
      grads.dsinks[index] = -weight_of(args_.sinks[head_], note) * note.delta;
    return note;
  }

  template <class Walk>
  __device__ void write_query_gradient(const GradientArguments<T>& grads, int query,
                                       const QueryNote<Scalar>& note, bool adds_shares,
                                       Walk walk) const {
    const Vector q(args_.in.q[head_], query);
    const Vector dout(grads.dout[head_], query);
    const auto keys = args_.in.keys_of(head_);
    const auto values = args_.in.values_of(head_);
    Vector dq;
    QueryShares<Scalar, typename Score::ExactTargets> shares;
    walk(
        [&](int key) {
          const Vector k(keys, key);
          const Pair pair = pair_of(query, key, note, q.dot(k), dout.dot({values, key}));
          dq.add(pair.dproduct, k);
          if (adds_shares && tile::lane_index() == 0)
            shares.add(score_, pair.scored, pair.ds, head_, query, key);
        },
        [&] { return !adds_shares && dq.is_all_nan(); });
    shares.end(score_);
    dq.store(grads.dq[head_], query);
  }

  template <class Walk>
  __device__ void add_key_gradients(const GradientArguments<T>& grads, int key, Walk walk,
                                    Vector& dk, Vector& dv) const {
    const Vector k(args_.in.keys_of(head_), key);
    const Vector v(args_.in.values_of(head_), key);
    const auto queries = args_.in.q[head_];
    const auto douts = grads.dout[head_];
    walk(
        [&](int query) {
          const Vector q(queries, query);
          const Vector dout(douts, query);
          const Pair pair =
              pair_of(query, key, grads.notes[args_.index(head_, query)], q.dot(k), dout.dot(v));
          dk.add(pair.dproduct, q);
          dv.add(pair.weight, dout);
        },
        [&] { return dk.is_all_nan() && dv.is_all_nan(); });
  }

 private:
  static constexpr bool kSoftmax = Score::kTraits.softmax;
  using Scored =
      decltype(static_cast<Score*>(nullptr)->exact(*static_cast<ExactPair<Scalar>*>(nullptr)));

  /// With p D, ds, and the gradient of the product.
  struct Pair {
    Scored scored;
    Scalar weight;
    Scalar ds;
    Scalar dproduct;
  };
  __device__ Pair pair_of(int query, int key, const QueryNote<Scalar>& note, Scalar q_dot_k,
                          Scalar dout_dot_v) const {
    const Scored own = scored(q_dot_k, query, key);
    const Scalar p = kSoftmax ? weight_of(own.value, note) : own.value;
    const Scalar factor = dropout_factor(query, key);
    const Scalar ds = kSoftmax ? p * (factor * dout_dot_v - note.delta) : factor * dout_dot_v;
    return {own, p * factor, ds, score_.scale.template as<Scalar>() * own.slope * ds};
  }

  __device__ static Scalar weight_of(Scalar score, const QueryNote<Scalar>& note) {
    return score == -INFINITY ? 0 : ::exp(score - note.shift - note.log_total);
  }

  __device__ Scored scored(Scalar product, int query, int key) const {
    ExactPair<Scalar> pair(score_, product, head_, query, key);
    const Scored own = score_.exact(pair);
    pair.report_to(score_.faults);
    return own;
  }

  __device__ Scalar dropout_factor(int query, int key) const {
    return cuda::dropout_factor<Scalar>(score_, head_, query, key);
  }

  const AttentionArguments<T>& args_;
  const Score& score_;
  uint32_t head_;
};

/// The queries whose results a warp of a tensor-core kernel has found not finite. It does them
/// again at its very end, where that takes no register from its loops. Until then the log-sum-exp
/// of each is NaN, or, for the first in each strip, the index of the first in the strip before.
template <int kStripRows>
class SpoiledQueries {
 public:
  /// For a strip whose log-sum-exps have been written.
  template <class T, int kCols>
  __device__ void note(const AttentionArguments<T>& args, uint32_t head, int first_query,
                       const tile::Accumulator<kStripRows, kCols>& out) {
    if (is_finite(out)) [[likely]]
      return;
    __syncwarp();
    const auto first = static_cast<uint32_t>(args.index(head, first_query));
    uint32_t lowest = kNone;
#pragma unroll
    for (int r = kStripRows / 8 - 1; r >= 0; --r) {
      float total = 0;
#pragma unroll
      for (const float x : out.values[r]) total += x;
      if (!::isfinite(total) && first_query + out.row(r) < args.in.q.rows())
        args.log_sum_exp[lowest = first + out.row(r)] = NAN;
    }
    __syncwarp();
    lowest = __reduce_min_sync(kAllLanes, lowest);
    if (lowest == kNone) return;
    if (tile::lane_index() == 0) args.log_sum_exp[lowest] = __uint_as_float(last_);
    last_ = lowest;
  }

  __device__ bool any() const { return last_ != kNone; }

  /// After the warp's other writes have ended.
  template <int kSize, class T, class Score>
  __device__ void redo(const AttentionArguments<T>& args, const Score& score,
                       const VisiblePairs& pairs) {
    const int queries = args.in.q.rows();
    while (any()) {
      const uint32_t head = last_ / queries;
      const int first = last_ % queries;
      const int end = min(first / kStripRows * kStripRows + kStripRows, queries);
      const int lane = tile::lane_index();
      __syncwarp();
      const float own = args.log_sum_exp[last_ + min(lane, end - first - 1)];
      last_ = __shfl_sync(kAllLanes, __float_as_uint(own), 0);
      uint32_t spoiled = __ballot_sync(kAllLanes, lane == 0 || (own != own && first + lane < end));
      const Task task = pairs.task_of(head, first);
      const ExactRows<T, kSize, Score> rows(args, score, head);
      __syncwarp();  // every lane has read its number
#pragma unroll 1
      for (; spoiled != 0; spoiled &= spoiled - 1) {
        const int query = first + __ffs(spoiled) - 1;
        rows.write_result(query, head, pairs.along_row(task, query));
      }
    }
  }

 private:
  static_assert(kStripRows <= kWarpSize);
  /// No memory holds the results of this many queries.
  static constexpr uint32_t kNone = UINT32_MAX;

  uint32_t last_ = kNone;
};

}  // namespace blksprs::cuda

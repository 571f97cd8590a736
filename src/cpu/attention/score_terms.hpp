// What attention adds to its scores, and the gradients of that, for one query and a run of keys.
#pragma once

#include <algorithm>

#include "core/kernels/attention/attention.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/pattern/intervals.hpp"
#include "cpu/arrays.hpp"

namespace blksprs::cpu {

/// The pairs of a query of one head, counted over the batch.
struct PairRun {
  int64_t head;
  int64_t query;
  Interval keys;
};

template <class T>
class AddedTerms {
 public:
  explicit AddedTerms(const AttentionProblem& problem, const TermGradients& gradients = {})
      : terms_(problem.terms),
        gradients_(gradients),
        queries_(problem.q.size(2)),
        keys_(problem.k.size(2)) {
    if (!terms_.bias.defined()) return;
    bias_ = contiguous_as(terms_.bias.values(), kTypeOf<T>);
    bias_batch_ = BatchMap(leading(terms_.bias.shape(), 2), terms_.batch);
    if (gradients.dbias.defined()) dbias_ = contiguous_as(gradients.dbias, kTypeOf<T>);
  }

  /// `scores` starts at the run's first key.
  void add(const PairRun& run, T* scores) const {
    if (bias_.defined()) {
      const T* bias = bias_.data<T>();
      for_each_biased(run, [&](int64_t n, int64_t offset) { scores[n] += bias[offset]; });
    }
    if (terms_.products.defined()) {
      const T* products = terms_.products.data<T>();
      for_each_related(run, [&](int64_t n, int64_t offset) { scores[n] += products[offset]; });
    }
    if (terms_.slopes.defined()) {
      const T slope = terms_.slopes.data<T>()[run.head];
      for_each_distance(run, [&](int64_t n, T distance) { scores[n] -= slope * distance; });
    }
  }

  /// The adjoint.
  void add_gradients(const PairRun& run, const T* ds) const {
    if (dbias_.defined()) {
      T* dbias = dbias_.data<T>();
      for_each_biased(run, [&](int64_t n, int64_t offset) { dbias[offset] += ds[n]; });
    }
    if (gradients_.dproducts.defined()) {
      T* dproducts = gradients_.dproducts.data<T>();
      for_each_related(run, [&](int64_t n, int64_t offset) { dproducts[offset] += ds[n]; });
    }
    if (gradients_.dslopes.defined()) {
      T& dslope = gradients_.dslopes.data<T>()[run.head * queries_ + run.query];
      for_each_distance(run, [&](int64_t n, T distance) { dslope -= ds[n] * distance; });
    }
  }

  void write_back() const {
    if (dbias_.defined() && gradients_.dbias.dtype() != kTypeOf<T>)
      copy_into(gradients_.dbias, dbias_);
  }

 private:
  // These call `visit(n, ...)` for the run's n-th pair.

  /// With its offset among the bias's values, if it is stored.
  template <class Visit>
  void for_each_biased(const PairRun& run, Visit visit) const {
    const auto [first, end] = run.keys;
    const int64_t batch = bias_batch_(run.head);
    if (!terms_.bias.is_sparse()) {
      const int64_t rows = bias_.size(-2);
      const int64_t cols = bias_.size(-1);
      const int64_t start = (batch * rows + run.query % rows) * cols;
      for (int64_t key = first; key < end; ++key)
        visit(key - first, cols > 1 ? start + key : start);
      return;
    }
    const auto& layout = impl_of(bias_layout_);
    const int64_t size = layout.block_size;
    for (int64_t col = first / size; col * size < end; ++col) {
      const int64_t position = layout.find({batch, run.query / size, col});
      if (position < 0) continue;
      const int64_t start = (position * size + run.query % size) * size - col * size;
      for (int64_t key = std::max(first, col * size); key < std::min(end, (col + 1) * size); ++key)
        visit(key - first, start + key);
    }
  }

  /// With the offset of a product, for each relation that is valid at both ends.
  template <class Visit>
  void for_each_related(const PairRun& run, Visit visit) const {
    const int64_t start = (run.head * queries_ + run.query) * terms_.products.size(2);
    int64_t sequence = run.head * std::ssize(terms_.relations);
    for (const auto& [lo, hi, first_row] : terms_.relations) {
      const int64_t a = terms_.query_coordinates.data<int64_t>()[sequence * queries_ + run.query];
      const int64_t* b = terms_.key_coordinates.data<int64_t>() + sequence++ * keys_;
      for (int64_t key = run.keys.begin; key < run.keys.end; ++key) {
        if (a == RelationRows::kInvalid || b[key] == RelationRows::kInvalid) continue;
        const auto difference = static_cast<int64_t>(static_cast<uint64_t>(a) - b[key]);
        visit(key - run.keys.begin, start + first_row + std::clamp(difference, lo, hi) - lo);
      }
    }
  }

  template <class Visit>
  void for_each_distance(const PairRun& run, Visit visit) const {
    for (int64_t key = run.keys.begin; key < run.keys.end; ++key)
      visit(key - run.keys.begin, static_cast<T>(std::abs(run.query + keys_ - queries_ - key)));
  }

  const ScoreTerms& terms_;
  TermGradients gradients_;
  int64_t queries_;
  int64_t keys_;
  Layout bias_layout_ = terms_.bias.sparse().layout();
  BatchMap bias_batch_;
  Tensor bias_;
  Tensor dbias_;
};

}  // namespace blksprs::cpu
